// What the towers of Gemma 4, which EmbeddingGemma 2 has too, are made of.
#pragma once

#include <string>

#include "models/module.h"
#include "models/towers.h"

namespace quern {

/// A linear layer that was trained with its input and its output held within bounds.
struct ClippedDense {
  Bounds input;
  Dense dense;
};

Tensor linear(Tensor x, const ClippedDense& layer);

/// One tower's settings and tensors, and the layers that all towers have.
class TowerParts {
 public:
  /// `sense` is "vision" or "audio".
  TowerParts(const Checkpoint& checkpoint, const std::string& sense);
  static bool is_held(const Checkpoint& checkpoint, const std::string& sense);

  const Config& config() const { return config_; }
  Module operator[](std::string_view child) const { return root_[child]; }
  float epsilon() const { return epsilon_; }
  /// The 12B has no encoders: its decoder sees patches and samples nearly as they are.
  bool encoder_free() const { return encoder_free_; }

  Tensor norm(Tensor x, const Module& layer) const;
  /// With no gain, over each run of `size` columns.
  Tensor plain_norm(Tensor x, int size) const;
  ClippedDense clipped(const Module& layer, int64_t outputs, int64_t inputs) const;
  Tensor clipped_linear(Tensor x, const Module& layer, int64_t outputs) const;
  /// The last step, into the width of the model that reads the tokens.
  Tensor soft_tokens(Tensor x) const;

 private:
  Bounds bounds(const Module& layer, const std::string& side) const;

  Config config_;
  Module root_;
  Module projection_;
  int token_width_;
  float epsilon_;
  bool encoder_free_;
  bool clips_;
};

// These leave the markers and the budgets to the caller.
VisionTower trace_gemma4_vision(const TowerParts& parts);
AudioTower trace_gemma4_audio(const TowerParts& parts);

}  // namespace quern
