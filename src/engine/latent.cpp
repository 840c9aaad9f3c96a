#include "engine/latent.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/numeric.h"
#include "graph/sampling.h"

namespace quern {
namespace {

// Calls `visit(index in the planes, index in the patches)` for every value.
void walk_patches(int channels, Raster raster, int side, const auto& visit) {
  int64_t next = 0;
  for (int top = 0; top < raster.height; top += side) {
    for (int left = 0; left < raster.width; left += side) {
      for (int y = top; y < top + side; ++y) {
        for (int x = left; x < left + side; ++x) {
          for (int channel = 0; channel < channels; ++channel) {
            visit(channel * raster.pixels() + int64_t{y} * raster.width + x, next++);
          }
        }
      }
    }
  }
}

}  // namespace

// Box and Muller's transform turns two uniform numbers into two Gaussian ones.
Latent gaussian_noise(int channels, Raster raster, uint64_t seed) {
  const auto count = static_cast<int>(channels * raster.pixels());
  Latent noise{channels, raster, std::vector<float>(round_up(count, 2))};
  const uint64_t key = mix_bits(seed);
  for (int at = 0; at < count; at += 2) {
    const float radius = std::sqrt(-2 * std::log(token_uniform(key, at + 1)));
    const float angle = 2 * std::numbers::pi_v<float> * token_uniform(key, at + 2);
    noise.values[at] = radius * std::cos(angle);
    noise.values[at + 1] = radius * std::sin(angle);
  }
  noise.values.resize(count);
  return noise;
}

std::vector<float> to_patches(const Latent& latent, int side) {
  std::vector<float> patches(latent.values.size());
  walk_patches(latent.channels, latent.raster, side,
               [&](int64_t planar, int64_t patched) { patches[patched] = latent.values[planar]; });
  return patches;
}

Latent from_patches(std::span<const float> patches, int channels, Raster raster, int side) {
  Latent latent{channels, raster, std::vector<float>(channels * raster.pixels())};
  walk_patches(channels, raster, side,
               [&](int64_t planar, int64_t patched) { latent.values[planar] = patches[patched]; });
  return latent;
}

// Without a branch, so that it vectorizes.
bool all_finite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t found = 0;
  for (const float& value : values) {
    found |= static_cast<uint32_t>((read_as<uint32_t>(&value) & kExponent) == kExponent);
  }
  return found == 0;
}

std::vector<float> to_colors(const Picture& picture) {
  std::vector<float> colors(picture.pixels.size());
  std::ranges::transform(picture.pixels, colors.begin(),
                         [](uint8_t byte) { return static_cast<float>(byte) / 127.5F - 1; });
  return colors;
}

Picture from_colors(std::span<const float> colors, PictureSize size) {
  Picture picture{size, std::vector<uint8_t>(colors.size())};
  std::ranges::transform(colors, picture.pixels.begin(), [](float color) {
    const float raised = color * 127.5F + 128;  // by a half too, since the cast rounds down
    return static_cast<uint8_t>(static_cast<int>(std::min(std::max(raised, 0.0F), 255.0F)));
  });
  return picture;
}

}  // namespace quern
