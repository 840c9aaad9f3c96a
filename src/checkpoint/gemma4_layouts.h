// The ways in which Gemma 4 is published, brought into the Checkpoint's scheme.
#pragma once

#include "checkpoint/checkpoint.h"

namespace quern {

/// Whether the config is that of a whole Gemma 4, or of its decoder alone.
bool is_gemma4(const Config& config);

/// Leaves the decoder's tensors under `model.`, its experts as `experts.{gate,up,down}_proj.weight`
/// and the towers under Google's names. The decoder's settings end up in `text_config`, where
/// `global_head_dim` and `num_global_key_value_heads` always describe the global layers, and
/// `hidden_size_per_layer_input` is absent unless there are per-layer embeddings.
void adapt_gemma4(Checkpoint& checkpoint);

/// The same for a GGUF with its names and keys translated. Its tensors imply the other settings.
/// Frequencies that partial_rotary_factor cannot express leave a tensor for the global layers,
/// `rope.full_attention.frequency_divisors`.
void adapt_gemma4_gguf(Checkpoint& checkpoint);

}  // namespace quern
