// The parts that decoders share, and the frame of those that norm only the input of each block.
#pragma once

#include <functional>

#include "models/module.h"
#include "models/registry.h"

namespace quern {

struct DecoderConfig {
  /// The defaults are the family's, for keys that a config leaves out.
  DecoderConfig(const Checkpoint& checkpoint, double default_epsilon, double default_rope_base);

  int width;
  int layers;
  int heads;
  int kv_heads;
  int head_size;
  float epsilon;
  Rotary rotary;
};

struct QueryKeyValue {
  Tensor query;
  Tensor key;
  Tensor value;
};
QueryKeyValue project_heads(Tensor x, const Module& self_attn, const DecoderConfig& config);

/// down(activation(gate x, up x)).
Tensor gated_mlp(Tensor x, const Module& mlp, int64_t hidden, const Glu& activation);

/// The three stacks of matrices; the caller says how they are used.
ExpertLayers read_experts(const Module& experts, int count, int width, int hidden);

/// A layer's window, from `layer_types` if the config has them and otherwise from `sliding`.
Window window_of(const Config& config, int layer, bool sliding);

/// Takes the normed stream, the block's module and the layer's index; gives what to add to the
/// stream.
using Block = std::function<Tensor(Tensor, const Module&, int)>;

Network trace_decoder(const Checkpoint& checkpoint, const DecoderConfig& config,
                      const Block& self_attn, const Block& mlp);

/// The stream as it enters the last layer, for every token of whole sequences.
Graph trace_features(const Checkpoint& checkpoint, const DecoderConfig& config,
                     const Block& self_attn, const Block& mlp);

}  // namespace quern
