#include "engine/measurement.h"

#include <algorithm>

namespace quern {

std::vector<double> repeat_runs(int runs, const std::function<double(int)>& time,
                                std::string_view what, const Progress& progress) {
  std::vector<double> rates;
  for (int run = 0; run <= runs; ++run) {
    if (progress) progress(what, run, runs + 1);
    const double rate = time(run);
    if (run > 0) rates.push_back(rate);
  }
  if (progress) progress(what, runs + 1, runs + 1);
  std::ranges::sort(rates);
  return rates;
}

std::vector<KernelTotal> totals_of(std::span<const std::vector<KernelTime>> steps) {
  const double share = 1 / static_cast<double>(steps.size());
  std::vector<KernelTotal> totals;
  for (const auto& step : steps) {
    for (const KernelTime& kernel : step) {
      auto total = std::ranges::find(totals, kernel.name, &KernelTotal::name);
      if (total == totals.end()) total = totals.insert(total, {.name = kernel.name});
      if (&step == &steps.front()) ++total->calls;
      total->seconds += share * kernel.seconds;
      total->cost = total->cost + Cost{share * kernel.cost.bytes, share * kernel.cost.flops};
    }
  }
  std::ranges::sort(totals, std::greater(), &KernelTotal::seconds);
  return totals;
}

}  // namespace quern
