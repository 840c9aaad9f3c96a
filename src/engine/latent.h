// A picture as the transformer knows it, and the layouts in which the networks take it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/ops.h"
#include "media/picture.h"

namespace quern {

struct Latent {
  int channels = 0;
  Raster raster;
  std::vector<float> values;  // [channels, height, width]
};

/// Unit Gaussian noise. Each value depends only on the seed and its index.
Latent gaussian_noise(int channels, Raster raster, uint64_t seed);

/// Squares of `side` pixels in raster order, each as [side, side, channels]. With a side of 1, that
/// is the picture with its channels last.
std::vector<float> to_patches(const Latent& latent, int side);
Latent from_patches(std::span<const float> patches, int channels, Raster raster, int side);

bool all_finite(std::span<const float> values);

/// The VAE's colors run from -1 to 1. Others are clamped.
std::vector<float> to_colors(const Picture& picture);
Picture from_colors(std::span<const float> colors, PictureSize size);

}  // namespace quern
