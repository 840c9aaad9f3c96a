#pragma once

#include <cmath>
#include <cstdint>
#include <string>

namespace quern::testing {

constexpr double kBurstPeriod = 4;
constexpr double kBurstSeconds = 3;  // and then a pause

/// The bytes of a 16 kHz WAV file in which a tone comes and goes.
inline std::string wav_of_bursts(double seconds) {
  constexpr uint32_t kRate = 16'000;
  const auto samples = static_cast<uint32_t>(seconds * kRate);
  std::string bytes;
  const auto put = [&](auto... fields) {
    (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  };
  bytes += "RIFF";
  put(36 + 2 * samples);
  bytes += "WAVEfmt ";
  put(uint32_t{16}, uint16_t{1}, uint16_t{1}, kRate, 2 * kRate, uint16_t{2}, uint16_t{16});
  bytes += "data";
  put(2 * samples);
  for (uint32_t sample = 0; sample < samples; ++sample) {
    const double time = static_cast<double>(sample) / kRate;
    const bool loud = std::fmod(time, kBurstPeriod) < kBurstSeconds;
    put(static_cast<int16_t>(loud ? 9000 * std::sin(2000 * time + 50 * std::sin(time)) : 0));
  }
  return bytes;
}

}  // namespace quern::testing
