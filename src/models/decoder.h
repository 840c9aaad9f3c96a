// The frame that pre-norm decoders share. A family supplies its two kinds of block.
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

/// A layer's window, from `layer_types` if the config has them and otherwise from `sliding`.
Window window_of(const Config& config, int layer, bool sliding);

/// Takes the normed stream, the block's module and the layer's index; gives what to add to the
/// stream.
using Block = std::function<Tensor(Tensor, const Module&, int)>;

Network trace_decoder(const Checkpoint& checkpoint, const DecoderConfig& config,
                      const Block& self_attn, const Block& mlp);

}  // namespace quern
