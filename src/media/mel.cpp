#include "media/mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "media/sound.h"

namespace quern {
namespace {

constexpr int kFrame = 2 * kMelHop;
constexpr int kFftLength = 512;
constexpr int kSpectrumBins = kFftLength / 2 + 1;
constexpr double kHighestHertz = kSampleRate / 2.0;
constexpr double kFloor = 1e-3;

struct Triangle {
  int first_bin = 0;
  std::vector<double> weights;
};

// Corners are evenly spaced on HTK's mel scale, log(1 + hertz / 700). The triangles are straight in
// hertz, and all of height 1.
std::vector<Triangle> mel_triangles() {
  const auto corner = [](int index) {
    const double hertz = 700 * std::expm1(std::log1p(kHighestHertz / 700) * index / (kMelBins + 1));
    return hertz / kSampleRate * kFftLength;
  };
  std::vector<Triangle> triangles(kMelBins);
  for (int i = 0; i < kMelBins; ++i) {
    const double low = corner(i);
    const double peak = corner(i + 1);
    const double high = corner(i + 2);
    triangles[i].first_bin = static_cast<int>(std::ceil(low));
    for (int bin = triangles[i].first_bin; bin < high; ++bin) {
      triangles[i].weights.push_back(
          std::min((bin - low) / (peak - low), (high - bin) / (high - peak)));
    }
  }
  return triangles;
}

std::array<float, kFrame> periodic_hann() {
  std::array<float, kFrame> window{};
  for (int i = 0; i < kFrame; ++i) {
    window[i] = static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / kFrame));
  }
  return window;
}

}  // namespace

std::vector<float> log_mel(std::span<const float> samples) {
  static const auto triangles = mel_triangles();
  static const auto window = periodic_hann();
  Eigen::FFT<double> fft;
  fft.SetFlag(Eigen::FFT<double>::HalfSpectrum);
  std::array<double, kFftLength> frame{};
  std::array<std::complex<double>, kFftLength> spectrum{};
  std::array<double, kSpectrumBins> magnitudes{};

  const int64_t frames = mel_frames(std::ssize(samples));
  std::vector<float> features;
  features.reserve(frames * kMelBins);
  for (int64_t t = 0; t < frames; ++t) {
    const int64_t start = t * kMelHop - kFrame / 2;  // the first frame is centred on sample 0
    for (int i = 0; i < kFrame; ++i) frame[i] = start + i < 0 ? 0 : samples[start + i] * window[i];
    fft.fwd(spectrum.data(), frame.data(), kFftLength);
    for (int bin = 0; bin < kSpectrumBins; ++bin) {
      magnitudes[bin] = std::sqrt(std::norm(spectrum[bin]));
    }
    for (const auto& [first_bin, weights] : triangles) {
      const double mel = std::inner_product(weights.begin(), weights.end(),
                                            magnitudes.begin() + first_bin, kFloor);
      features.push_back(static_cast<float>(std::log(mel)));
    }
  }
  return features;
}

}  // namespace quern
