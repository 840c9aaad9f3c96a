// The features that Gemma 4's conformer hears: a frame of 20 ms every 10 ms.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quern {

constexpr int kMelBins = 128;
constexpr int kMelHop = 160;

/// The frames that `samples` samples give. The reference wants one sample beyond a frame's end.
constexpr int64_t mel_frames(int64_t samples) {
  return samples > 0 ? (samples - 1) / kMelHop : 0;
}

/// [mel_frames(samples), kMelBins] from 16 kHz samples. Nothing is cut: the caller limits the
/// length.
std::vector<float> log_mel(std::span<const float> samples);

}  // namespace quern
