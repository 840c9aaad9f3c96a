// FLUX.1's autoencoder, between pictures and latents. A graph is for one size, and has a token for
// each latent pixel. It takes and gives one picture with its channels last.
#pragma once

#include <vector>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"

namespace quern {

struct Vae {
  explicit Vae(const Config& config);

  /// Pixels on a side of a latent pixel.
  int reduction() const { return 1 << (widths.size() - 1); }

  std::vector<int> widths;  // at each scale, the finest first
  int resnets;              // at each scale of the encoder; the decoder has one more
  int groups;
  int channels;  // of the latent
  bool attends;
  int trained_side;  // in pixels
  // The transformer's latent is (z - shift) * scale.
  float shift;
  float scale;
};

/// From z to RGB between -1 and 1.
Graph trace_vae_decoder(const Checkpoint& checkpoint, const Vae& vae, Raster latent);
/// From such RGB to the mean of z, followed in each pixel by its log-variance.
Graph trace_vae_encoder(const Checkpoint& checkpoint, const Vae& vae, Raster latent);

}  // namespace quern
