// Times the path that every picture takes, from its resized pixels on the host to its soft tokens
// on the host.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/measurement.h"
#include "engine/media_encoder.h"

namespace quern {

struct VisionMeasurement {
  int patches = 0;
  int soft_tokens = 0;
  Measurement measured;  // its rates are pictures a second
  int64_t peak_bytes = 0;

  double median_milliseconds() const { return 1e3 / measured.median(); }
  /// Of each run, rising.
  std::vector<double> milliseconds() const;
};

/// Of one picture that fills its budget, after a run that warms up.
VisionMeasurement time_vision(MediaEncoder& media, int runs, bool profile,
                              const Progress& progress);

}  // namespace quern
