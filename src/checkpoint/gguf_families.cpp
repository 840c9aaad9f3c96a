#include "checkpoint/gguf_families.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "checkpoint/encoder_layouts.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gemma4_layouts.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gpt_oss_layouts.h"
#include "checkpoint/mmproj.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

// Reads the keys under an architecture's prefix.
class Translator {
 public:
  explicit Translator(const GgufFile& file)
      : file_(file),
        metadata_(file.metadata()),
        architecture_(metadata_.text("general.architecture")),
        config_(Config::empty(metadata_.source())) {}

  Config translate() {
    if (architecture_ == "llama" || architecture_ == "qwen3") {
      translate_dense();
    } else if (architecture_ == "gpt-oss") {
      translate_gpt_oss();
    } else if (architecture_ == "gemma4") {
      translate_gemma4();
    } else {
      fail(Fault::unsupported,
           "{}: architecture {} is not supported; expected llama, qwen3, gpt-oss, gemma4, "
           "gemma-embedding, gemma-embedding2 or bert",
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

  void require_per_layer(std::string_view name, size_t entries) const {
    const size_t layers = count("block_count");
    if (entries == layers) return;
    fail(Fault::bad_input, "{}: {} lists {} layers; expected {}", metadata_.source(), key(name),
         entries, layers);
  }

  // The values of a key for the layers where `marked` is true and false. It holds one number, or
  // a list that is constant within each kind.
  std::pair<int, int> counts_by_kind(std::string_view name, const std::vector<bool>& marked) const {
    const std::vector<int32_t> listed = file_.integers(key(name));
    if (listed.empty()) return {count(name), count(name)};
    require_per_layer(name, listed.size());
    const auto first = [&](bool kind) {
      const auto found = std::find(marked.begin(), marked.end(), kind);
      return found == marked.end() ? listed.front() : listed[found - marked.begin()];
    };
    const std::pair counts{first(true), first(false)};
    for (size_t layer = 0; layer < listed.size(); ++layer) {
      const int expected = marked[layer] ? counts.first : counts.second;
      if (listed[layer] == expected) continue;
      fail(Fault::unsupported, "{}: {} is {} in layer {}; expected {}, as in the layers like it",
           metadata_.source(), key(name), listed[layer], layer, expected);
    }
    return counts;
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

  void translate_gemma4_attention() {
    const std::vector<bool> sliding = file_.flags(key("attention.sliding_window_pattern"));
    require_per_layer("attention.sliding_window_pattern", sliding.size());
    std::vector<std::string> types(sliding.size());
    std::ranges::transform(sliding, types.begin(), [](bool slides) {
      return slides ? "sliding_attention" : "full_attention";
    });
    config_.set("layer_types", types);
    config_.set("sliding_window", count("attention.sliding_window"));
    config_.set("num_kv_shared_layers", metadata_.index(key("attention.shared_kv_layers"), 0));

    const int head = count("attention.key_length_swa");
    require_value("attention.value_length_swa", head);
    require_value("rope.dimension_count_swa", head);
    config_.set("head_dim", head);
    config_.set("global_head_dim", count("attention.key_length"));
    const auto [kv_heads, global_kv_heads] = counts_by_kind("attention.head_count_kv", sliding);
    config_.set("num_key_value_heads", kv_heads);
    config_.set("num_global_key_value_heads", global_kv_heads);
  }

  void translate_gemma4_rope() {
    const auto rope = [&](const char* type, double base) {
      Config settings;
      settings.set("rope_type", type);
      settings.set("rope_theta", base);
      return settings;
    };
    Config parameters;
    parameters.set("sliding_attention", rope("default", number("rope.freq_base_swa", 10000)));
    parameters.set("full_attention", rope("proportional", number("rope.freq_base")));
    config_.set("rope_parameters", parameters);
    config_.set("rope_theta", nullptr);
  }

  void translate_gemma4_mlp() {
    std::vector<bool> shared(count("block_count"));
    std::fill_n(shared.rbegin(),
                std::min<size_t>(config_.index("num_kv_shared_layers"), shared.size()), true);
    const auto [shared_width, width] = counts_by_kind("feed_forward_length", shared);
    config_.set("intermediate_size", width);
    config_.set("use_double_wide_mlp", shared_width != width);

    const bool has_experts = metadata_.index(key("expert_count"), 0) > 0;
    config_.set("enable_moe_block", has_experts);
    if (!has_experts) return;
    config_.set("num_experts", count("expert_count"));
    config_.set("top_k_experts", count("expert_used_count"));
    config_.set("moe_intermediate_size", count("expert_feed_forward_length"));
  }

  void translate_gemma4() {
    translate_decoder();
    translate_gemma4_attention();
    translate_gemma4_rope();
    translate_gemma4_mlp();
    config_.set("model_type", "gemma4_text");
    config_.set("hidden_activation", "gelu_pytorch_tanh");
    config_.set("hidden_size_per_layer_input",
                metadata_.index(key("embedding_length_per_layer_input"), 0));
    const double cap = number("final_logit_softcapping", 0);
    if (cap != 0) config_.set("final_logit_softcapping", cap);
  }

  const GgufFile& file_;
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

Checkpoint open_decoder_gguf(const std::filesystem::path& file,
                             const std::vector<GgufFile>& parts) {
  Checkpoint checkpoint{
      .path = file, .format = "GGUF", .config = Translator(parts.front()).translate()};
  const bool gemma4 = is_gemma4(checkpoint.config);
  const Renaming& names = gemma4 ? kGemma4GgufNames : kGgufNames;
  for (const GgufFile& part : parts) {
    for (const Weight& weight : part.weights()) {
      add_tensor(checkpoint, names.apply(weight.name), weight);
    }
  }
  infer_from_tensors(checkpoint);
  if (checkpoint.config.text("model_type") == "llama") mark_paired_heads(checkpoint);
  if (gemma4) adapt_gemma4_gguf(checkpoint);
  return checkpoint;
}

}  // namespace

Checkpoint open_gguf(const std::filesystem::path& file, const std::filesystem::path& mmproj) {
  const std::vector<GgufFile> parts = open_gguf_parts(file);
  if (parts.front().metadata().text("general.architecture") == "clip") {
    fail(Fault::usage, "{} is an mmproj file, which holds only towers; name the model beside it",
         file.string());
  }
  Checkpoint checkpoint = is_encoder_gguf(parts.front()) ? open_encoder_gguf(file, parts)
                                                         : open_decoder_gguf(file, parts);
  const Config& config = checkpoint.config;
  if (is_gemma4(config) || encoder_family(config) == EncoderFamily::embedding_gemma2) {
    add_mmproj(checkpoint, parts.front(), mmproj);
  } else if (!mmproj.empty()) {
    fail(Fault::usage, "{} has no use for an mmproj file; only Gemma 4 and EmbeddingGemma 2 do",
         file.string());
  }
  return checkpoint;
}

}  // namespace quern
