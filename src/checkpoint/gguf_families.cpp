#include "checkpoint/gguf_families.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gpt_oss_layouts.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

// Reads the keys under an architecture's prefix.
class Translator {
 public:
  explicit Translator(Config metadata)
      : metadata_(std::move(metadata)),
        architecture_(metadata_.text("general.architecture")),
        config_(Config::empty(metadata_.source())) {}

  Config translate() {
    if (architecture_ == "llama" || architecture_ == "qwen3") {
      translate_dense();
    } else if (architecture_ == "gpt-oss") {
      translate_gpt_oss();
    } else {
      fail(Fault::unsupported,
           "{}: architecture {} is not supported; expected llama, qwen3 or gpt-oss",
           metadata_.source(), printable(architecture_));
    }
    return config_;
  }

 private:
  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture_, name); }
  int count(std::string_view name, std::optional<int> otherwise = {}) const {
    return metadata_.count(key(name), otherwise);
  }
  double number(std::string_view name, std::optional<double> otherwise = {}) const {
    return metadata_.number(key(name), otherwise);
  }

  void require_value(std::string_view name, int supported) const {
    const int value = metadata_.index(key(name), supported);
    if (value == supported) return;
    fail(Fault::unsupported, "{}: {} is {}; only {} is supported", metadata_.source(), key(name),
         value, supported);
  }

  void translate_decoder() {
    const int hidden = count("embedding_length");
    const int heads = count("attention.head_count");
    const int head = count("attention.key_length", hidden / heads);
    require_value("attention.value_length", head);
    require_value("rope.dimension_count", head);
    config_.set("hidden_size", hidden);
    config_.set("num_attention_heads", heads);
    config_.set("num_key_value_heads", count("attention.head_count_kv", heads));
    config_.set("head_dim", head);
    config_.set("num_hidden_layers", count("block_count"));
    config_.set("max_position_embeddings", count("context_length"));
    config_.set("rms_norm_eps", number("attention.layer_norm_rms_epsilon"));
    config_.set("rope_theta", number("rope.freq_base", 10000));
  }

  void translate_rope_scaling(bool round_ramp) {
    const double factor = number("rope.scaling.factor", number("rope.scale_linear", 0));
    const std::string type = metadata_.text(key("rope.scaling.type"), "linear");
    if (type == "none" || factor == 0) return;
    Config scaling;
    scaling.set("rope_type", type);
    scaling.set("factor", factor);
    if (type == "yarn") {
      scaling.set("original_max_position_embeddings",
                  count("rope.scaling.original_context_length", count("context_length")));
      scaling.set("beta_fast", number("rope.scaling.yarn_beta_fast", kYarnBetaFast));
      scaling.set("beta_slow", number("rope.scaling.yarn_beta_slow", kYarnBetaSlow));
      scaling.set("truncate", round_ramp);
      const double attention_factor = number("rope.scaling.yarn_attn_factor", 0);
      if (attention_factor != 0) scaling.set("attention_factor", attention_factor);
    }
    config_.set("rope_scaling", scaling);
  }

  void translate_dense() {
    require_value("expert_count", 0);  // Mixtral also calls itself llama
    translate_decoder();
    translate_rope_scaling(/*round_ramp=*/true);
    config_.set("model_type", architecture_);
    config_.set("intermediate_size", count("feed_forward_length"));
  }

  void translate_gpt_oss() {
    translate_decoder();
    translate_rope_scaling(/*round_ramp=*/false);
    config_.set("model_type", "gpt_oss");
    config_.set("intermediate_size", count("expert_feed_forward_length"));
    config_.set("num_local_experts", count("expert_count"));
    config_.set("num_experts_per_tok", count("expert_used_count"));
    config_.set("sliding_window", count("attention.sliding_window"));
    config_.set("swiglu_limit", kSwigluLimit);
  }

  Config metadata_;
  std::string architecture_;
  Config config_;
};

// What a config.json states, but a GGUF only implies.
void infer_from_tensors(Checkpoint& checkpoint) {
  const auto embedding = checkpoint.tensors.find("model.embed_tokens.weight");
  if (embedding == checkpoint.tensors.end()) {
    fail(Fault::bad_input, "{} holds {} tensors, none of them token_embd.weight; expected a model",
         checkpoint.path.string(), checkpoint.tensors.size());
  }
  Config& config = checkpoint.config;
  config.set("vocab_size", embedding->second.rows);
  config.set("tie_word_embeddings", !checkpoint.has("lm_head.weight"));
  config.set("attention_bias", checkpoint.has("model.layers.0.self_attn.q_proj.bias"));
  config.set("mlp_bias", checkpoint.has("model.layers.0.mlp.up_proj.bias"));
}

}  // namespace

Checkpoint open_gguf(const std::filesystem::path& file) {
  const std::vector<GgufFile> parts = open_gguf_parts(file);
  Checkpoint checkpoint{
      .path = file, .format = "GGUF", .config = Translator(parts.front().metadata()).translate()};
  for (const GgufFile& part : parts) {
    for (const Weight& weight : part.weights()) {
      add_tensor(checkpoint, kGgufNames.apply(weight.name), weight);
    }
  }
  infer_from_tensors(checkpoint);
  if (checkpoint.config.text("model_type") == "llama") mark_paired_heads(checkpoint);
  return checkpoint;
}

}  // namespace quern
