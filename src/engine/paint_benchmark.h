#pragma once

#include <cstdint>
#include <vector>

#include "engine/measurement.h"
#include "engine/painter.h"

namespace quern {

struct PaintMeasurement {
  /// Seconds, rising.
  struct Times {
    std::vector<double> runs;
    std::vector<KernelTotal> kernels;  // empty unless profiled

    double median() const { return median_of(runs); }
  };

  double load_seconds = 0;
  Times prompt;      // the text encoder and the caption refiner
  Times evaluation;  // with the host's share of a step
  Times decode;      // from the latent to bytes
  Times png;
  Times picture;  // from the request to the PNG, without any loading
  int64_t peak_bytes = 0;
};

/// Makes the picture of `request` once to warm up, and then `runs` times.
PaintMeasurement time_painter(Painter& painter, const PaintRequest& request, int runs, bool profile,
                              const Progress& progress);

}  // namespace quern
