// Gemma 4's towers at their published sizes.
#pragma once

#include <vector>

#include "synth/formats.h"
#include "synth/safetensors_file.h"

namespace quern::synth {

/// Under their names and shapes in a Checkpoint.
std::vector<Tensor> list_towers(const Architecture& model);

/// Under their names and shapes in Google's files, or in MLX's.
std::vector<Tensor> list_stored_towers(const Architecture& model, bool mlx);

/// Adds the towers' sections and the ids of the media tokens to a config.json.
void describe_towers(const Architecture& model, safetensors::JsonObject& config);

/// The file `mmproj-NAME`, beside `out`.
FilePlan plan_mmproj(const Order& order);

}  // namespace quern::synth
