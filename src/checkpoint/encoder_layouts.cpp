#include "checkpoint/encoder_layouts.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gemma4_layouts.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

constexpr int kGlobalEvery = 6;
constexpr double kLocalRopeBase = 1e4;
constexpr double kGlobalRopeBase = 1e6;
constexpr int kMostLayers = 4096;  // so that a damaged count allocates nothing

std::vector<std::string> layer_types(const Config& text, const auto& is_global) {
  std::vector<std::string> types(std::min(text.count("num_hidden_layers"), kMostLayers));
  for (int layer = 0; layer < std::ssize(types); ++layer) {
    types[layer] = is_global(layer) ? "full_attention" : "sliding_attention";
  }
  return types;
}

Config rope_parameters(double local_base, double global_base, Config global = {}) {
  Config local;
  local.set("rope_theta", local_base);
  global.set("rope_theta", global_base);
  Config parameters;
  parameters.set("sliding_attention", local);
  parameters.set("full_attention", global);
  return parameters;
}

// `radius` is the farthest that a local layer sees to either side.
void set_radius(Config& text, int radius) {
  text.set("sliding_window", radius + 1);
}

// The first generation's config is flat, and all its layers have the same heads.
void nest_first_generation(Config& config) {
  Config text = config;
  if (!text.has("layer_types")) {
    const int every = text.count("sliding_window_pattern", kGlobalEvery);
    text.set("layer_types", layer_types(text, [&](int layer) { return (layer + 1) % every == 0; }));
  }
  if (!text.has("rope_parameters")) {
    text.set("rope_parameters", rope_parameters(text.number("rope_local_base_freq", kLocalRopeBase),
                                                text.number("rope_theta", kGlobalRopeBase),
                                                text.section("rope_scaling")));
  }
  text.set("global_head_dim", text.count("head_dim"));
  text.set("num_global_key_value_heads", text.count("num_key_value_heads"));
  set_radius(text, text.count("sliding_window") / 2);
  config.set("text_config", text);
}

void add_one_to_gains(Checkpoint& checkpoint) {
  for (auto& [name, weight] : checkpoint.tensors) {
    if (!name.ends_with("norm.weight") || weight.matrices * weight.rows != 1) continue;
    std::vector<float> gain = unpack(weight);
    for (float& number : gain) number += 1;
    weight = float_weight(name, 1, std::move(gain));
  }
}

void adapt_second_generation(Checkpoint& checkpoint) {
  adapt_gemma4(checkpoint);
  Config text = checkpoint.config.section("text_config");
  set_radius(text, text.count("sliding_window"));
  checkpoint.config.set("text_config", text);
}

// A model with a head keeps the rest under `bert`, and the oldest files use TensorFlow's names.
void adapt_bert(Checkpoint& checkpoint) {
  for (const auto& [stored, weight] : std::exchange(checkpoint.tensors, {})) {
    const std::string name = replace_start({{"bert.", ""}}, stored);
    const size_t last = name.rfind('.') + 1;
    add_tensor(checkpoint,
               name.substr(0, last) +
                   replace_start({{"gamma", "weight"}, {"beta", "bias"}}, name.substr(last)),
               weight);
  }
}

std::string bert_name(std::string_view stored) {
  static const Renaming kNames{.layer_prefix = "blk.",
                               .model = {{"token_embd.", "embeddings.word_embeddings."},
                                         {"position_embd.", "embeddings.position_embeddings."},
                                         {"token_types.", "embeddings.token_type_embeddings."},
                                         {"token_embd_norm.", "embeddings.LayerNorm."}},
                               .layer = {{"attn_q.", "attention.self.query."},
                                         {"attn_k.", "attention.self.key."},
                                         {"attn_v.", "attention.self.value."},
                                         {"attn_output.", "attention.output.dense."},
                                         {"attn_output_norm.", "attention.output.LayerNorm."},
                                         {"ffn_up.", "intermediate.dense."},
                                         {"ffn_down.", "output.dense."},
                                         {"layer_output_norm.", "output.LayerNorm."}}};
  return replace_start({{"model.layers.", "encoder.layer."}}, kNames.apply(stored));
}

// Writes the config of a checkpoint whose tensors are listed already.
class GgufTranslator {
 public:
  GgufTranslator(Checkpoint& checkpoint, const Config& metadata)
      : checkpoint_(checkpoint),
        config_(checkpoint.config),
        metadata_(metadata),
        prefix_(metadata.text("general.architecture") + ".") {
    config_.set("num_hidden_layers", count("block_count"));
    config_.set("max_position_embeddings", count("context_length"));
    config_.set("hidden_size", count("embedding_length"));
    config_.set("intermediate_size", count("feed_forward_length"));
    config_.set("num_attention_heads", count("attention.head_count"));
    config_.set("pooling_mode", pooling_mode());
  }

  void bert() {
    config_.set("model_type", "bert");
    config_.set("layer_norm_eps", number("attention.layer_norm_epsilon"));
    config_.set("vocab_size", tensor("embeddings.word_embeddings.weight").rows);
    config_.set("type_vocab_size", tensor("embeddings.token_type_embeddings.weight").rows);
    if (checkpoint_.has("cls.weight") || checkpoint_.has("cls.output.weight")) {
      fail(Fault::unsupported, "{} holds a BERT with a classifier; use its safetensors instead",
           metadata_.source());
    }
  }

  void first_generation() {
    gemma();
    config_.set("model_type", "gemma3_text");
    config_.set("use_bidirectional_attention", true);
    config_.set("head_dim", count("attention.key_length"));
    config_.set("query_pre_attn_scalar", count("attention.key_length"));
    config_.set("num_key_value_heads", count("attention.head_count_kv"));
    config_.set("sliding_window_pattern", count("attention.sliding_window_pattern", kGlobalEvery));
    config_.set("sliding_window", count("attention.sliding_window"));
    nest_first_generation(config_);
  }

  void second_generation() {
    gemma();
    config_.set("model_type", "embedding_gemma2");
    config_.set("head_dim", count("attention.key_length_swa"));
    config_.set("global_head_dim", count("attention.key_length"));
    read_layers_off_tensors();
    config_.set("hidden_size_per_layer_input", count("embedding_length_per_layer_input"));
    config_.set("embedding_dim", count("embedding_length_out"));
    set_radius(config_, count("attention.sliding_window") / 2);
    config_.set("text_config", Config(config_));
  }

 private:
  int count(const std::string& key, std::optional<int> otherwise = {}) const {
    return metadata_.count(prefix_ + key, otherwise);
  }
  double number(const std::string& key, std::optional<double> otherwise = {}) const {
    return metadata_.number(prefix_ + key, otherwise);
  }

  const Weight& tensor(const std::string& name) const { return stored_tensor(checkpoint_, name); }

  std::string pooling_mode() const {
    constexpr std::array kModes{"mean", "mean", "cls", "lasttoken"};  // the first is for "none"
    const size_t type = metadata_.index(prefix_ + "pooling_type", 0);
    if (type >= kModes.size()) {
      fail(Fault::unsupported, "{}: {}pooling_type is {}; expected 1 (mean), 2 (first) or 3 (last)",
           metadata_.source(), prefix_, type);
    }
    return kModes[type];
  }

  // Files disagree on how to list what varies by layer, but a head's size tells a layer's kind.
  void read_layers_off_tensors() {
    const int local_head = config_.count("head_dim");
    if (local_head == config_.count("global_head_dim")) {
      fail(Fault::unsupported,
           "{}: local and global layers both have heads of {}; expected two sizes",
           metadata_.source(), local_head);
    }
    std::vector<bool> global;
    for (int layer = 0; layer < count("block_count"); ++layer) {
      const std::string self_attn = fmt::format("model.layers.{}.self_attn.", layer);
      const int64_t head = tensor(self_attn + "q_norm.weight").columns;
      global.push_back(head != local_head);
      config_.set(global.back() ? "num_global_key_value_heads" : "num_key_value_heads",
                  tensor(self_attn + "k_proj.weight").rows / head);
    }
    config_.set("layer_types",
                layer_types(config_, [&](int layer) -> bool { return global[layer]; }));
  }

  void gemma() {
    config_.set("vocab_size", tensor("model.embed_tokens.weight").rows);
    config_.set("rms_norm_eps", number("attention.layer_norm_rms_epsilon"));
    config_.set("rope_parameters", rope_parameters(number("rope.freq_base_swa", kLocalRopeBase),
                                                   number("rope.freq_base", kGlobalRopeBase)));
  }

  const Checkpoint& checkpoint_;
  Config& config_;
  Config metadata_;
  std::string prefix_;
};

EncoderFamily gguf_family(const GgufFile& file) {
  const std::string architecture = file.metadata().text("general.architecture", "");
  if (architecture == "gemma-embedding") return EncoderFamily::embedding_gemma;
  if (architecture == "gemma-embedding2") return EncoderFamily::embedding_gemma2;
  return architecture == "bert" ? EncoderFamily::bert : EncoderFamily::none;
}

}  // namespace

EncoderFamily encoder_family(const Config& config) {
  const std::string type = config.text("model_type", "");
  // Without the flag it is Gemma 3, which generates text.
  if (type == "gemma3_text" && config.flag("use_bidirectional_attention", false)) {
    return EncoderFamily::embedding_gemma;
  }
  if (type == "embedding_gemma2" || type == "embedding_gemma2_text") {
    return EncoderFamily::embedding_gemma2;
  }
  return type == "bert" ? EncoderFamily::bert : EncoderFamily::none;
}

void adapt_encoder(Checkpoint& checkpoint) {
  switch (encoder_family(checkpoint.config)) {
    case EncoderFamily::embedding_gemma:
      nest_first_generation(checkpoint.config);
      return add_one_to_gains(checkpoint);
    case EncoderFamily::embedding_gemma2: return adapt_second_generation(checkpoint);
    case EncoderFamily::bert: return adapt_bert(checkpoint);
    case EncoderFamily::none: return;
  }
}

bool is_encoder_gguf(const GgufFile& file) {
  return gguf_family(file) != EncoderFamily::none;
}

Checkpoint open_encoder_gguf(const std::filesystem::path& path,
                             const std::vector<GgufFile>& parts) {
  const EncoderFamily family = gguf_family(parts.front());
  const Config& metadata = parts.front().metadata();
  Checkpoint checkpoint{.path = path, .format = "GGUF", .config = Config::empty(metadata.source())};
  for (const GgufFile& part : parts) {
    for (const Weight& weight : part.weights()) {
      add_tensor(checkpoint,
                 family == EncoderFamily::bert ? bert_name(weight.name)
                                               : embedding_gemma_gguf_names().apply(weight.name),
                 weight);
    }
  }
  GgufTranslator translator(checkpoint, metadata);
  if (family == EncoderFamily::bert) translator.bert();
  if (family == EncoderFamily::embedding_gemma) translator.first_generation();
  if (family == EncoderFamily::embedding_gemma2) translator.second_generation();
  return checkpoint;
}

const Renaming& embedding_gemma_gguf_names() {
  static const Renaming kNames = [] {
    Renaming names = kGemma4GgufNames;
    names.model.insert(names.model.begin(),
                       {{"per_layer_model_proj.", "model.ple.per_layer_model_projection."},
                        {"per_layer_proj_norm.", "model.ple.per_layer_projection_norm."},
                        {"output.", "model.embedding_projection."}});
    names.layer.insert(names.layer.begin(),
                       {{"post_attention_norm.", "post_attention_layernorm."},
                        {"inp_gate.", "ple_block.per_layer_input_gate."},
                        {"proj.", "ple_block.per_layer_projection."},
                        {"post_norm.", "ple_block.post_per_layer_input_norm."}});
    return names;
  }();
  return kNames;
}

}  // namespace quern
