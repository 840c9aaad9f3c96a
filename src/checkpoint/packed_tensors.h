#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors.h"

namespace quern {

/// Refuses a config that announces any quantization but MLX's and OpenAI's MXFP4.
void check_quantization_method(const Config& config);

/// Whether the config announces MLX's quantization.
bool is_mlx_quantized(const Config& config);

/// Fills the checkpoint's tensors, joining the codes, scales and offsets that safetensors files
/// keep apart. A quantized matrix is named `P.weight` (MLX), or `P` for `P_blocks` and `P.blocks`.
void add_stored_tensors(Checkpoint& checkpoint, const StoredTensors& stored);

}  // namespace quern
