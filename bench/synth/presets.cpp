#include "synth/presets.h"

#include <fmt/format.h>

#include <utility>

#include "checkpoint/file_checks.h"

namespace quern::synth {
namespace {

// What writes to the residual stream is small, so that the embedding dominates it and routing
// stays as spread as in a trained model.
constexpr float kUsual = 0.02F;
constexpr float kAttentionOutput = 0.002F;
constexpr float kMlpOutput = 0.004F;
constexpr float kBias = 0.002F;
// Gemma 4 norms what it writes to the stream, and does not scale its scores, so gains do both jobs.
constexpr float kBranchGain = 0.1F;
constexpr float kHeadGain = 0.33F;
// The last expert to be chosen weighs little, so a rounding that swaps it changes little.
constexpr float kRouterSpread = 3;

Architecture gpt_oss(int layers, int experts) {
  return {.family = Family::gpt_oss,
          .layers = layers,
          .hidden = 2880,
          .intermediate = 2880,
          .heads = 64,
          .kv_heads = 8,
          .head = 64,
          .vocabulary = 201088,
          .context = kYarnContext * kYarnFactor,
          .experts = experts,
          .rope_base = 150000};
}

constexpr Architecture kLlama8b{.family = Family::llama,
                                .layers = 32,
                                .hidden = 4096,
                                .intermediate = 14336,
                                .heads = 32,
                                .kv_heads = 8,
                                .head = 128,
                                .vocabulary = 128256,
                                .context = 131072,
                                .rope_base = 500000};

constexpr Architecture kQwen4b{.family = Family::qwen3,
                               .layers = 36,
                               .hidden = 2560,
                               .intermediate = 9728,
                               .heads = 32,
                               .kv_heads = 8,
                               .head = 128,
                               .vocabulary = 151936,
                               .context = 40960,
                               .tied = true,
                               .epsilon = 1e-6F,
                               .rope_base = 1000000};

constexpr Architecture z_image() {
  Architecture model = kQwen4b;
  model.diffusion = {.layers = 30, .width = 3840, .heads = 30, .intermediate = 10240};
  return model;
}

constexpr Architecture kGemmaE4b{
    .family = Family::gemma4,
    .layers = 42,
    .hidden = 2560,
    .intermediate = 10240,
    .heads = 8,
    .kv_heads = 2,
    .head = 256,
    .vocabulary = 262144,
    .context = 131072,
    .tied = true,
    .epsilon = 1e-6F,
    .rope_base = 10000,
    .window = 512,
    .global_kv_heads = 2,
    .layers_with_cache = 24,
    .per_layer_width = 256,
    .vision = {.layers = 16, .width = 768, .heads = 12, .intermediate = 3072, .clipped = true},
    .audio = {.layers = 12, .width = 1024, .heads = 8, .intermediate = 4096, .clipped = true}};

constexpr Architecture gemma_26b() {
  Architecture model = kGemmaE4b;
  model.layers = 30;
  model.hidden = 2816;
  model.intermediate = 2112;
  model.heads = 16;
  model.kv_heads = 8;
  model.context = 262144;
  model.experts = 128;
  model.window = 1024;
  model.keys_are_values = true;
  model.layers_with_cache = kLargestDimension;
  model.per_layer_width = 0;
  model.expert_width = 704;
  model.vision = {
      .layers = 27, .width = 1152, .heads = 16, .intermediate = 4304, .standardized = true};
  model.audio = {};
  return model;
}

constexpr Architecture gemma_12b() {
  Architecture model = gemma_26b();
  model.layers = 48;
  model.hidden = 3840;
  model.intermediate = 15360;
  model.global_kv_heads = 1;
  model.experts = 0;
  model.expert_width = 0;
  model.vision = {};
  model.encoder_free = true;
  return model;
}

constexpr Architecture kEmbeddingGemma{.family = Family::embedding_gemma,
                                       .layers = 24,
                                       .hidden = 768,
                                       .intermediate = 1152,
                                       .heads = 3,
                                       .kv_heads = 1,
                                       .head = 256,
                                       .vocabulary = 262144,
                                       .context = 2048,
                                       .epsilon = 1e-6F,
                                       .rope_base = 10000,
                                       .window = 512,
                                       .global_kv_heads = 1};

constexpr Architecture embedding_gemma2() {
  Architecture model = kEmbeddingGemma;
  model.family = Family::embedding_gemma2;
  model.hidden = 512;
  model.intermediate = 2048;
  model.heads = 4;
  model.kv_heads = 2;
  model.context = 262144;
  model.window = 1024;
  model.per_layer_width = 512;
  return model;
}

class Lister {
 public:
  Lister(const Architecture& model, const Fusing& fusing) : model_(model), fusing_(fusing) {}

  std::vector<Tensor> list() && {
    const std::vector<int64_t> table{model_.vocabulary, model_.hidden};
    add("model.embed_tokens.weight", Role::matrix, table, model_.tied ? kUsual : 1);
    if (model_.per_layer_width > 0) per_layer_tables();
    for (layer_ = 0; layer_ < model_.layers; ++layer_) {
      gain("input_layernorm", model_.hidden);
      attention();
      if (model_.family == Family::gemma4) {
        rest_of_gemma_layer();
      } else {
        gain("post_attention_layernorm", model_.hidden);
        mlp();
      }
    }
    layer_ = -1;
    gain("model.norm", model_.hidden);
    if (!model_.tied) add("lm_head.weight", Role::matrix, table, kUsual);
    return std::move(tensors_);
  }

 private:
  void add(std::string name, Role role, std::vector<int64_t> shape, float deviation,
           float mean = 0) {
    if (layer_ >= 0) name = fmt::format("model.layers.{}.{}", layer_, name);
    tensors_.push_back({std::move(name), role, std::move(shape), deviation, layer_, mean});
  }

  void gain(const std::string& module, int64_t width, float mean = 1) {
    add(module + ".weight", Role::small, {width}, kUsual, mean);
  }

  void linear(const std::string& module, Role role, std::vector<int64_t> shape, float deviation) {
    if (module.find("experts.") != std::string::npos) shape.insert(shape.begin(), model_.experts);
    add(module + ".weight", role, shape, deviation);
    shape.pop_back();
    if (model_.family == Family::gpt_oss) add(module + ".bias", Role::small, shape, kBias);
  }

  void attention() {
    const bool gemma = model_.family == Family::gemma4;
    const bool global = gemma && model_.is_global(layer_);
    const int64_t head = global ? kGlobalHead : model_.head;
    const int64_t q = head * model_.heads;
    const int64_t kv = head * (global ? model_.global_kv_heads : model_.kv_heads);
    if (fusing_.qkv) {
      linear("self_attn.qkv_proj", Role::matrix, {q + 2 * kv, model_.hidden}, kUsual);
    } else {
      linear("self_attn.q_proj", Role::matrix, {q, model_.hidden}, kUsual);
      linear("self_attn.k_proj", Role::matrix, {kv, model_.hidden}, kUsual);
      if (!global || !model_.keys_are_values) {
        linear("self_attn.v_proj", Role::matrix, {kv, model_.hidden}, kUsual);
      }
    }
    if (model_.family == Family::gpt_oss) add("self_attn.sinks", Role::small, {model_.heads}, 1);
    if (model_.family == Family::qwen3 || gemma) {
      gain("self_attn.q_norm", head, gemma ? kHeadGain : 1);
      gain("self_attn.k_norm", head, gemma ? kHeadGain : 1);
    }
    linear("self_attn.o_proj", Role::matrix, {model_.hidden, q}, kAttentionOutput);
  }

  void mlp() {
    if (model_.family != Family::gpt_oss) return gated("mlp.", Role::matrix, model_.intermediate);
    linear("mlp.router", Role::small, {model_.experts, model_.hidden}, kUsual);
    gated("mlp.experts.", Role::experts, model_.intermediate);
  }

  void gated(const std::string& module, Role role, int64_t width) {
    if (module.ends_with("experts.") && fusing_.gate_up) {
      linear(module + "gate_up_proj", role, {2 * width, model_.hidden}, kUsual);
    } else {
      linear(module + "gate_proj", role, {width, model_.hidden}, kUsual);
      linear(module + "up_proj", role, {width, model_.hidden}, kUsual);
    }
    linear(module + "down_proj", role, {model_.hidden, width}, kMlpOutput);
  }

  void per_layer_tables() {
    const int64_t width = int64_t{model_.layers} * model_.per_layer_width;
    linear("model.embed_tokens_per_layer", Role::matrix, {model_.vocabulary, width}, kUsual);
    linear("model.per_layer_model_projection", Role::matrix, {width, model_.hidden}, kUsual);
    gain("model.per_layer_projection_norm", model_.per_layer_width);
  }

  void gemma_experts() {
    gain("post_feedforward_layernorm_1", model_.hidden);
    add("router.scale", Role::small, {model_.hidden}, kUsual, 1);
    linear("router.proj", Role::small, {model_.experts, model_.hidden}, kRouterSpread);
    add("router.per_expert_scale", Role::small, {model_.experts}, kUsual, 1);
    gain("pre_feedforward_layernorm_2", model_.hidden);
    gated("experts.", Role::matrix, model_.expert_width);
    gain("post_feedforward_layernorm_2", model_.hidden);
  }

  void rest_of_gemma_layer() {
    gain("post_attention_layernorm", model_.hidden, kBranchGain);
    gain("pre_feedforward_layernorm", model_.hidden);
    mlp();
    if (model_.experts > 0) gemma_experts();
    gain("post_feedforward_layernorm", model_.hidden, kBranchGain);
    if (const int64_t width = model_.per_layer_width; width > 0) {
      linear("per_layer_input_gate", Role::matrix, {width, model_.hidden}, kUsual);
      linear("per_layer_projection", Role::matrix, {model_.hidden, width}, kUsual);
      gain("post_per_layer_input_norm", model_.hidden, kBranchGain);
    }
    add("layer_scalar", Role::small, {1}, kUsual, 1);
  }

  Architecture model_;
  Fusing fusing_;
  int layer_ = -1;
  std::vector<Tensor> tensors_;
};

}  // namespace

const std::map<std::string, Preset>& presets() {
  static const std::map<std::string, Preset> presets{
      {"embeddinggemma-2", {embedding_gemma2(), "Q8_0"}},
      {"embeddinggemma-300m", {kEmbeddingGemma, "F32", "", "F32"}},
      {"embeddinggemma-q8", {kEmbeddingGemma, "Q8_0"}},
      {"gemma-4-12b", {gemma_12b(), "Q4_0", "4bit"}},
      {"gemma-4-26b-a4b", {gemma_26b(), "Q4_0", "4bit"}},
      {"gemma-4-e4b-q4", {kGemmaE4b, "Q4_0", "4bit"}},
      {"gpt-oss-20b", {gpt_oss(24, 32), "Q8_0", "8bit"}},
      {"gpt-oss-20b-bf16", {gpt_oss(24, 32), "BF16", "BF16"}},
      {"gpt-oss-120b", {gpt_oss(36, 128), "Q8_0", "8bit"}},
      {"llama-3.1-8b", {kLlama8b, "Q4_K_M", "4bit"}},
      {"qwen3-4b", {kQwen4b, "Q4_K_M", "4bit"}},
      {"z-image", {z_image()}}};
  return presets;
}

int Architecture::active_experts() const {
  return std::min(experts, family == Family::gemma4 ? kGemmaActiveExperts : kActiveExperts);
}

int64_t Tensor::elements() const {
  return saturating_product(shape);
}

std::vector<Tensor> list_tensors(const Architecture& model, const Fusing& fusing) {
  return Lister(model, fusing).list();
}

std::string stored_name(const Renaming& renaming, const Tensor& tensor) {
  const bool in_layer = tensor.layer >= 0;
  const std::string prefix =
      in_layer ? fmt::format("{}{}.", renaming.layer_prefix, tensor.layer) : "";
  std::string_view name = tensor.name;
  if (in_layer) name.remove_prefix(fmt::formatted_size("{}{}.", renaming.layers, tensor.layer));
  for (const auto& [stored, ours] : in_layer ? renaming.layer : renaming.model) {
    if (name.starts_with(ours))
      return fmt::format("{}{}{}", prefix, stored, name.substr(ours.size()));
  }
  return tensor.name;
}

}  // namespace quern::synth
