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

class Lister {
 public:
  Lister(const Architecture& model, const Fusing& fusing) : model_(model), fusing_(fusing) {}

  std::vector<Tensor> list() && {
    const std::vector<int64_t> table{model_.vocabulary, model_.hidden};
    add("model.embed_tokens.weight", Role::matrix, table, model_.tied ? kUsual : 1);
    for (layer_ = 0; layer_ < model_.layers; ++layer_) {
      gain("input_layernorm", model_.hidden);
      attention();
      gain("post_attention_layernorm", model_.hidden);
      mlp();
    }
    layer_ = -1;
    gain("model.norm", model_.hidden);
    if (!model_.tied) add("lm_head.weight", Role::matrix, table, kUsual);
    return std::move(tensors_);
  }

 private:
  void add(std::string name, Role role, std::vector<int64_t> shape, float deviation) {
    if (layer_ >= 0) name = fmt::format("model.layers.{}.{}", layer_, name);
    tensors_.push_back({std::move(name), role, std::move(shape), deviation, layer_});
  }

  void gain(const std::string& module, int64_t width) {
    add(module + ".weight", Role::gain, {width}, kUsual);
  }

  void linear(const std::string& module, Role role, std::vector<int64_t> shape, float deviation) {
    if (role == Role::experts) shape.insert(shape.begin(), model_.experts);
    add(module + ".weight", role, shape, deviation);
    shape.pop_back();
    if (model_.family == Family::gpt_oss) add(module + ".bias", Role::small, shape, kBias);
  }

  void attention() {
    const int64_t q = int64_t{model_.heads} * model_.head;
    const int64_t kv = int64_t{model_.kv_heads} * model_.head;
    if (fusing_.qkv) {
      linear("self_attn.qkv_proj", Role::matrix, {q + 2 * kv, model_.hidden}, kUsual);
    } else {
      linear("self_attn.q_proj", Role::matrix, {q, model_.hidden}, kUsual);
      linear("self_attn.k_proj", Role::matrix, {kv, model_.hidden}, kUsual);
      linear("self_attn.v_proj", Role::matrix, {kv, model_.hidden}, kUsual);
    }
    if (model_.family == Family::gpt_oss) add("self_attn.sinks", Role::small, {model_.heads}, 1);
    if (model_.family == Family::qwen3) {
      gain("self_attn.q_norm", model_.head);
      gain("self_attn.k_norm", model_.head);
    }
    linear("self_attn.o_proj", Role::matrix, {model_.hidden, q}, kAttentionOutput);
  }

  void mlp() {
    const bool routed = model_.experts > 0;
    const std::string module = routed ? "mlp.experts." : "mlp.";
    const Role role = routed ? Role::experts : Role::matrix;
    const int64_t width = model_.intermediate;
    if (routed) linear("mlp.router", Role::small, {model_.experts, model_.hidden}, kUsual);
    if (routed && fusing_.gate_up) {
      linear(module + "gate_up_proj", role, {2 * width, model_.hidden}, kUsual);
    } else {
      linear(module + "gate_proj", role, {width, model_.hidden}, kUsual);
      linear(module + "up_proj", role, {width, model_.hidden}, kUsual);
    }
    linear(module + "down_proj", role, {model_.hidden, width}, kMlpOutput);
  }

  Architecture model_;
  Fusing fusing_;
  int layer_ = -1;
  std::vector<Tensor> tensors_;
};

}  // namespace

const std::map<std::string, Preset>& presets() {
  static const std::map<std::string, Preset> presets{
      {"gpt-oss-20b", {gpt_oss(24, 32), "Q8_0", "8bit"}},
      {"gpt-oss-20b-bf16", {gpt_oss(24, 32), "BF16", "BF16"}},
      {"gpt-oss-120b", {gpt_oss(36, 128), "Q8_0", "8bit"}},
      {"llama-3.1-8b", {kLlama8b, "Q4_K_M", "4bit"}},
      {"qwen3-4b", {kQwen4b, "Q4_K_M", "4bit"}}};
  return presets;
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
  if (in_layer) name.remove_prefix(fmt::formatted_size("model.layers.{}.", tensor.layer));
  for (const auto& [stored, ours] : in_layer ? renaming.layer : renaming.model) {
    if (name.starts_with(ours))
      return fmt::format("{}{}{}", prefix, stored, name.substr(ours.size()));
  }
  return tensor.name;
}

}  // namespace quern::synth
