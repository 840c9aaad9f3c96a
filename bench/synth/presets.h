// The shapes of published models, and the tensors that follow from them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/renaming.h"

namespace quern::synth {

enum class Family : uint8_t { gpt_oss, llama, qwen3, gemma4, embedding_gemma, embedding_gemma2 };

/// One of Gemma 4's encoders, or a diffusion transformer; absent when it has no layers.
struct Tower {
  int layers = 0;
  int width = 0;
  int heads = 0;
  int intermediate = 0;
  bool clipped = false;
  bool standardized = false;

  int head() const { return width / heads; }
};

struct Architecture {
  Family family = Family::llama;
  int layers = 0;
  int hidden = 0;
  int intermediate = 0;
  int heads = 0;
  int kv_heads = 0;
  int head = 0;
  int vocabulary = 0;
  int context = 0;
  int experts = 0;
  bool tied = false;
  float epsilon = 1e-5F;
  float rope_base = 0;

  // Gemma 4. `kv_heads`, `head` and `rope_base` describe its sliding layers.
  int window = 0;
  int global_kv_heads = 0;
  bool keys_are_values = false;  // in global layers
  int layers_with_cache = 0;     // any later ones share theirs
  int per_layer_width = 0;
  int expert_width = 0;
  Tower vision;
  Tower audio;
  bool encoder_free = false;  // pictures and sound go through a layer or two instead

  Tower diffusion;  // Z-Image, whose text encoder the rest describes

  bool is_global(int layer) const { return layer % 6 == 5 || layer == layers - 1; }
  int shared_layers() const { return std::max(layers - layers_with_cache, 0); }
  int active_experts() const;
  bool embeds() const {
    return family == Family::embedding_gemma || family == Family::embedding_gemma2;
  }
};

// gpt-oss
constexpr int kActiveExperts = 4;
constexpr int kWindow = 128;
constexpr int kYarnFactor = 32;
constexpr int kYarnContext = 4096;
// Llama 3.1
constexpr int kLlamaFactor = 8;
constexpr int kLlamaContext = 8192;
constexpr int kLlamaLowTurns = 1;
constexpr int kLlamaHighTurns = 4;
// Gemma 4
constexpr int kGemmaActiveExperts = 8;
constexpr int kGlobalHead = 512;
constexpr float kGlobalRopeBase = 1e6F;
constexpr float kGlobalTurningShare = 0.25F;
constexpr float kLogitCap = 30;

struct Preset {
  Architecture architecture;
  // The default types of the matrices, MXFP4 experts aside.
  std::string gguf_type;
  std::string mlx_type;
  std::string safetensors_type = "BF16";
};

const std::map<std::string, Preset>& presets();

enum class Role : uint8_t {
  small,    // gains, biases, sinks and routers, which stay in floats
  matrix,   // of the chosen type
  tower,    // an encoder's matrices, which converters leave in BF16
  experts,  // gpt-oss's, in MXFP4
};

struct Tensor {
  std::string name;  // as in a Checkpoint, with `qkv_proj` and `gate_up_proj` where fused
  Role role = Role::matrix;
  std::vector<int64_t> shape;
  float deviation = 0;
  int layer = -1;
  float mean = 0;

  int64_t elements() const;
  bool mentions(std::string_view part) const { return name.find(part) != std::string::npos; }
};

struct Fusing {
  bool qkv = false;
  bool gate_up = false;
};

/// In the order of use.
std::vector<Tensor> list_tensors(const Architecture& model, const Fusing& fusing);

/// The inverse of `Renaming::apply`.
std::string stored_name(const Renaming& renaming, const Tensor& tensor);

}  // namespace quern::synth
