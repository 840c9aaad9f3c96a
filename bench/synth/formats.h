// Lays out a random checkpoint in each container.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "synth/file_plan.h"
#include "synth/presets.h"

namespace quern::synth {

struct Order {
  Architecture model;
  std::filesystem::path out;
  std::string type = "BF16";  // of the matrices, MXFP4 experts aside
  int parts = 1;
};

/// `out` is a file; its parts are named as llama.cpp names them. `type` is a GGUF type or Q4_K_M.
/// Gemma 4 gets an mmproj file beside it.
std::vector<FilePlan> plan_gguf(const Order& order);

// `out` is a folder, and `type` is BF16, F16 or F32.
std::vector<FilePlan> plan_safetensors(const Order& order);
std::vector<FilePlan> plan_original(const Order& order);

/// `out` is a folder, and `type` is 2bit to 6bit, 8bit or BF16.
std::vector<FilePlan> plan_mlx(const Order& order);

/// `out` is a file. Its vocabulary is made up, since the format must have one.
std::vector<FilePlan> plan_metal(const Order& order);

/// As "gguf", or as a sentence-transformers folder for "safetensors". It has a made-up vocabulary
/// and no towers.
std::vector<FilePlan> plan_embedding_gemma(const Order& order, const std::string& format);

/// A diffusers folder with a made-up vocabulary. `type` is BF16, F16 or F32.
std::vector<FilePlan> plan_z_image(const Order& order);

}  // namespace quern::synth
