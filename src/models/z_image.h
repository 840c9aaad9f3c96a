// Z-Image's text encoder and its single-stream diffusion transformer.
#pragma once

#include <span>
#include <vector>

#include "base/numeric.h"
#include "checkpoint/pipeline.h"
#include "graph/graph.h"

namespace quern {

struct ZImage {
  static constexpr int kPatchSide = 2;  // in latent pixels
  static constexpr int kTimeFeatures = 256;
  /// Caption and image are each padded to a multiple of this, with tokens like any other.
  static constexpr int kRowMultiple = 32;

  struct CaptionPorts {
    static constexpr int kFeatures = 0;
    static constexpr int kPads = 1;
  };
  struct EvaluationPorts {
    static constexpr int kPatches = 0;  // one block, which covers the image's pad rows too
    static constexpr int kTime = 1;
    static constexpr int kPads = 2;
    static constexpr int kCaption = 3;
  };

  Graph text;        // from tokens to their features
  Graph caption;     // from those to the refined caption, which no step changes
  Graph evaluation;  // from [image, caption] to each patch's direction from noise to picture
  // kRowMultiple rows each.
  std::vector<float> caption_pads;
  std::vector<float> image_pads;

  int vocabulary = 0;
  int layers = 0;
  int channels = 0;         // of the latent
  int longest_caption = 0;  // in tokens
  int longest_side = 0;     // in patches
  float time_scale = 0;

  static int padded(int64_t rows) {
    return static_cast<int>(round_up<int64_t>(rows, kRowMultiple));
  }
  int patch_width() const { return kPatchSide * kPatchSide * channels; }
  /// Fills the row for the time's port.
  void write_time(float noise_level, std::span<float> features) const;
};

ZImage trace_z_image(const Pipeline& pipeline);

}  // namespace quern
