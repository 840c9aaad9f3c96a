// EmbeddingGemma: Gemma's layers, seeing both ways. The first generation is Gemma 3. The second
// follows Gemma 4: unscaled scores, normed values, an input for each layer, and media among its
// tokens.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "models/decoder.h"
#include "models/encoder_families.h"
#include "models/rotary.h"
#include "models/settings.h"

namespace quern {
namespace {

// By the model card; the config states the reach of its rotations instead.
constexpr int kSecondGenerationContext = 8192;

// All 24 would take more memory than everything else in a step.
constexpr int kInputsAtOnce = 4;

// GGUF files hold no prompts.
std::map<std::string, std::string> published_prompts(bool second) {
  std::map<std::string, std::string> prompts;
  const auto add = [&](std::string_view task, std::initializer_list<const char*> names) {
    for (const char* name : names) prompts[name] = fmt::format("task: {} | query: ", task);
  };
  add("search result",
      {"query", "BitextMining", "Reranking", "Retrieval", "Retrieval-query", "SearchQuery"});
  add("question answering", {"QuestionAnswering"});
  add("fact checking", {"FactChecking"});
  add("code retrieval", {"CodeRetrieval", "InstructionRetrieval"});
  add("classification", {"Classification", "MultilabelClassification"});
  add("clustering", {"Clustering"});
  add("sentence similarity", {"PairClassification", "SentenceSimilarity", "STS"});
  add(second ? "sentence similarity" : "summarization", {"Summarization"});
  for (const char* name : {"document", "Document", "Retrieval-document"}) {
    prompts[name] = "title: none | text: ";
  }
  return prompts;
}

class EmbeddingGemma {
 public:
  EmbeddingGemma(const Checkpoint& checkpoint, bool second)
      : checkpoint_(checkpoint),
        config_(checkpoint.config.section("text_config")),
        model_(Module(checkpoint)["model"]),
        second_(second),
        width_(config_.count("hidden_size")),
        layers_(config_.count("num_hidden_layers")),
        epsilon_(static_cast<float>(config_.number("rms_norm_eps", 1e-6))) {
    require_setting(config_, "hidden_activation", "gelu_pytorch_tanh");
  }

  /// The last layer's rows, normed.
  Tensor trace(EncoderNetwork& network) const {
    network.layers = layers_;
    network.vocabulary = config_.count("vocab_size");
    network.context = network.positions = config_.count("max_position_embeddings");
    network.modules.prompts.merge(published_prompts(second_));

    const Weight table = model_["embed_tokens"].tensor("weight", {network.vocabulary, width_});
    Tensor x = scale(embed(network.graph, table), std::sqrt(static_cast<float>(width_)));
    if (second_) x = splice(x);
    const Tensor embedded = x;
    Tensor inputs;
    for (int index = 0; index < layers_; ++index) {
      const Module layer = model_["layers"][index];
      x = x + norm(self_attn(norm(x, layer["input_layernorm"]), layer["self_attn"], index),
                   layer["post_attention_layernorm"]);
      x = x + norm(gated_mlp(norm(x, layer["pre_feedforward_layernorm"]), layer["mlp"],
                             config_.count("intermediate_size"), kGelu),
                   layer["post_feedforward_layernorm"]);
      if (!second_) continue;
      if (index % kInputsAtOnce == 0) inputs = layer_inputs(embedded, index);
      x = x + take_input(x, inputs, layer["ple_block"], index);
      x = scale(x, unpack(layer.tensor("layer_scalar", {1}))[0]);
    }
    return norm(x, model_["norm"]);
  }

  Dense projection() const {
    return {
        model_["embedding_projection"].tensor("weight", {config_.count("embedding_dim"), width_})};
  }

 private:
  Tensor norm(Tensor x, const Module& layer, std::optional<int> size = {}) const {
    return rms_norm(x, layer.tensor("weight", {size.value_or(width_)}), epsilon_);
  }

  Tensor self_attn(Tensor x, const Module& block, int index) const {
    const int radius = window_of(config_, index, false).behind;
    const bool global = radius == Window::kUnbounded;
    const int size = config_.count(global ? "global_head_dim" : "head_dim");
    const auto heads = [&](const char* projection, const char* count) {
      return linear(x, block[projection], int64_t{config_.count(count)} * size);
    };
    const char* kv_heads = global ? "num_global_key_value_heads" : "num_key_value_heads";
    Tensor query = heads("q_proj", "num_attention_heads");
    Tensor key = heads("k_proj", kv_heads);
    Tensor value = heads("v_proj", kv_heads);
    const Rotary rotary = read_layer_rotary(checkpoint_, config_,
                                            global ? "full_attention" : "sliding_attention", size);
    query = rope(norm(query, block["q_norm"], size), rotary);
    key = rope(norm(key, block["k_norm"], size), rotary);
    if (second_)
      value = rms_norm(value, float_weight("no gain", 1, std::vector(size, 1.0F)), epsilon_);
    const int divisor = second_ ? 1 : config_.count("query_pre_attn_scalar", 256);
    const AttentionOptions options{.head_size = size,
                                   .scale = 1 / std::sqrt(static_cast<float>(divisor)),
                                   .window = {.behind = radius, .ahead = radius}};
    return linear(attention(query, key, value, options), block["o_proj"], width_);
  }

  // The inputs of a few layers, side by side. The reference divides them by sqrt(width) before
  // their norm, which comes to a larger epsilon.
  Tensor layer_inputs(Tensor embedded, int first) const {
    const Module block = model_["ple"];
    const int64_t size = config_.count("hidden_size_per_layer_input");
    const Weight all =
        block["per_layer_model_projection"].tensor("weight", {layers_ * size, width_});
    const int count = std::min(kInputsAtOnce, layers_ - first);
    return rms_norm(linear(embedded, {slice_rows(all, first * size, count * size)}),
                    block["per_layer_projection_norm"].tensor("weight", {size}),
                    epsilon_ * static_cast<float>(width_));
  }

  Tensor take_input(Tensor x, Tensor inputs, const Module& block, int index) const {
    const int size = config_.count("hidden_size_per_layer_input");
    const Tensor gated = glu(linear(x, block["per_layer_input_gate"], size), inputs, kGelu,
                             index % kInputsAtOnce * size);
    return norm(linear(gated, block["per_layer_projection"], width_),
                block["post_per_layer_input_norm"]);
  }

  const Checkpoint& checkpoint_;
  Config config_;
  Module model_;
  bool second_;
  int width_;
  int layers_;
  float epsilon_;
};

}  // namespace

void trace_embedding_gemma(const Checkpoint& checkpoint, EncoderNetwork& network) {
  const Config& config = checkpoint.config;
  if (config.has("attn_logit_softcapping")) {
    fail(Fault::unsupported, "{}: attn_logit_softcapping is not supported", config.source());
  }
  const Tensor rows = EmbeddingGemma(checkpoint, /*second=*/false).trace(network);
  network.graph.output = sentence_vector(rows, network.modules).id;
  if (network.modules.dense.empty()) {
    network.notes.push_back(fmt::format(
        "{} lacks EmbeddingGemma's dense heads, so its vectors cannot be compared with the "
        "published model's; use the sentence-transformers folder, or a GGUF with dense_2 and "
        "dense_3",
        checkpoint.path.string()));
  }
  if (const int window = config.count("sliding_window"); window % 2 != 0) {
    network.notes.push_back(fmt::format(
        "{}: sliding_window is {}, so local layers see {} tokens each way; transformers 4.57 "
        "halves it on saving, so the model was probably trained with {}",
        config.source(), window, window / 2, 2 * (window - 1)));
  }
}

void trace_embedding_gemma2(const Checkpoint& checkpoint, EncoderNetwork& network) {
  const EmbeddingGemma model(checkpoint, /*second=*/true);
  const Tensor rows = model.trace(network);
  network.graph.output = sentence_vector(rows, network.modules, model.projection()).id;
  network.context = kSecondGenerationContext;
}

}  // namespace quern
