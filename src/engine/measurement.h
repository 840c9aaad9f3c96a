// How every benchmark repeats its runs and sums up its kernels.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "graph/backend.h"

namespace quern {

/// All calls of one kernel in a step.
struct KernelTotal {
  std::string name;
  int calls = 0;
  double seconds = 0;
  Cost cost;
};

inline double median_of(std::span<const double> sorted) {
  return (sorted[sorted.size() / 2] + sorted[(sorted.size() - 1) / 2]) / 2;
}

struct Measurement {
  std::vector<double> rates;         // tokens a second in each run, summed over streams, rising
  std::vector<KernelTotal> kernels;  // of one step, the slowest first; empty unless profiled

  double median() const { return median_of(rates); }
};

/// The rates that `time(run)` gives for runs 1 to `runs`, rising. Run 0 only warms up.
std::vector<double> repeat_runs(int runs, const std::function<double(int)>& time,
                                std::string_view what, const Progress& progress);

/// The mean of some steps that run the same kernels.
std::vector<KernelTotal> totals_of(std::span<const std::vector<KernelTime>> steps);

}  // namespace quern
