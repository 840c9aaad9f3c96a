#include "models/decoder.h"

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "models/rotary.h"

namespace quern {
namespace {

Tensor norm(Tensor x, const Module& layer, const DecoderConfig& config) {
  return rms_norm(x, layer.tensor("weight", {config.width}), config.epsilon);
}

// Gives the stream after the first `count` layers.
Tensor trace_layers(Graph& graph, const Checkpoint& checkpoint, const DecoderConfig& config,
                    int count, const Block& self_attn, const Block& mlp,
                    const EmbedOptions& embedding = {}) {
  const Module model = Module(checkpoint)["model"];
  const int vocabulary = checkpoint.config.count("vocab_size");
  Tensor x =
      embed(graph, model["embed_tokens"].tensor("weight", {vocabulary, config.width}), embedding);
  for (int index = 0; index < count; ++index) {
    const Module layer = model["layers"][index];
    x = x + self_attn(norm(x, layer["input_layernorm"], config), layer["self_attn"], index);
    // After the last attention, no token affects another.
    if (index == config.layers - 1) x = wanted_rows(x);
    x = x + mlp(norm(x, layer["post_attention_layernorm"], config), layer["mlp"], index);
  }
  return x;
}

}  // namespace

DecoderConfig::DecoderConfig(const Checkpoint& checkpoint, double default_epsilon,
                             double default_rope_base)
    : width(checkpoint.config.count("hidden_size")),
      layers(checkpoint.config.count("num_hidden_layers")),
      heads(checkpoint.config.count("num_attention_heads")),
      kv_heads(checkpoint.config.count("num_key_value_heads", heads)),
      head_size(checkpoint.config.count("head_dim", width / heads)),
      epsilon(static_cast<float>(checkpoint.config.number("rms_norm_eps", default_epsilon))) {
  // Checked against a tensor first, so that an absurd head size allocates nothing.
  checkpoint.tensor("model.layers.0.self_attn.q_proj.weight", {int64_t{heads} * head_size, width});
  rotary = read_rotary(checkpoint, head_size, default_rope_base);
}

QueryKeyValue project_heads(Tensor x, const Module& self_attn, const DecoderConfig& config) {
  const int64_t size = config.head_size;
  return {linear(x, self_attn["q_proj"], config.heads * size),
          linear(x, self_attn["k_proj"], config.kv_heads * size),
          linear(x, self_attn["v_proj"], config.kv_heads * size)};
}

Tensor gated_mlp(Tensor x, const Module& mlp, int64_t hidden, const Glu& activation) {
  const Tensor gate = linear(x, mlp["gate_proj"], hidden);
  const Tensor up = linear(x, mlp["up_proj"], hidden);
  return linear(glu(gate, up, activation), mlp["down_proj"], x.width());
}

ExpertLayers read_experts(const Module& experts, int count, int width, int hidden) {
  return {.gate = experts["gate_proj"].stacked_dense(count, hidden, width),
          .up = experts["up_proj"].stacked_dense(count, hidden, width),
          .down = experts["down_proj"].stacked_dense(count, width, hidden)};
}

Window window_of(const Config& config, int layer, bool sliding) {
  if (const std::vector<std::string> types = config.texts("layer_types"); !types.empty()) {
    if (layer >= std::ssize(types)) {
      fail(Fault::bad_input, "{}: layer_types lists {} layers, fewer than the model has",
           config.source(), types.size());
    }
    sliding = types[layer] == "sliding_attention";
    if (!sliding && types[layer] != "full_attention") {
      fail(Fault::unsupported, "{}: layer type {} is not supported", config.source(),
           printable(types[layer]));
    }
  }
  // The stored window counts the query's own key.
  return sliding ? Window{.behind = config.count("sliding_window") - 1} : Window{};
}

Network trace_decoder(const Checkpoint& checkpoint, const DecoderConfig& config,
                      const Block& self_attn, const Block& mlp) {
  Network network{.family = checkpoint.config.text("model_type"),
                  .layers = config.layers,
                  .context = checkpoint.config.count("max_position_embeddings")};
  const Module root(checkpoint);
  const Module model = root["model"];
  const Tensor x = trace_layers(network.graph, checkpoint, config, config.layers, self_attn, mlp);
  const bool tied = checkpoint.config.flag("tie_word_embeddings", false);
  const Module head = tied ? model["embed_tokens"] : root["lm_head"];
  network.graph.output =
      linear(norm(x, model["norm"], config), head, checkpoint.config.count("vocab_size")).id;
  return network;
}

Graph trace_features(const Checkpoint& checkpoint, const DecoderConfig& config,
                     const Block& self_attn, const Block& mlp) {
  Graph graph{.whole_sequences = true};
  graph.output =
      trace_layers(graph, checkpoint, config, config.layers - 1, self_attn, mlp, {.mapped = true})
          .id;
  return graph;
}

}  // namespace quern
