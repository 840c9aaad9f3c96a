// Gemma 4's decoder. Each branch is normed on its way in and on its way out. The E models add an
// embedding of their own to each layer and share keys between layers; the 26B adds experts.
#include <cmath>
#include <map>

#include "base/error.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/rotary.h"

namespace quern {
namespace {

float square_root(int count) {
  return std::sqrt(static_cast<float>(count));
}

class Gemma4 {
 public:
  explicit Gemma4(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint),
        config_(checkpoint.config.section("text_config")),
        model_(Module(checkpoint)["model"]),
        width_(config_.count("hidden_size")),
        layers_(config_.count("num_hidden_layers")),
        vocabulary_(config_.count("vocab_size")),
        first_shared_(layers_ - config_.index("num_kv_shared_layers", 0)),
        per_layer_(config_.has("hidden_size_per_layer_input")),
        epsilon_(static_cast<float>(config_.number("rms_norm_eps", 1e-6))) {}

  Network trace() {
    Network network{.family = checkpoint_.config.text("model_type"),
                    .layers = layers_,
                    .context = config_.count("max_position_embeddings")};
    const Weight table = model_["embed_tokens"].tensor("weight", {vocabulary_, width_});
    const Tensor embedded = splice(scale(embed(network.graph, table), square_root(width_)));
    // Once the last keys are stored, no token affects another.
    const int narrowing = first_shared_ - 1;
    Tensor x = embedded;
    std::optional<LayerInputs> inputs;
    for (int index = 0; index < layers_; ++index) {
      const Module layer = model_["layers"][index];
      const Tensor attended =
          self_attn(norm(x, layer["input_layernorm"]), layer["self_attn"], index);
      if (index == narrowing) x = wanted_rows(x);
      x = x + norm(attended, layer["post_attention_layernorm"]);
      x = x + norm(feed_forward(x, layer, index), layer["post_feedforward_layernorm"]);
      if (per_layer_ && index == narrowing) {
        inputs = layer_inputs(wanted_rows(embedded), index, layers_);
      } else if (per_layer_ && index == 0) {
        inputs = layer_inputs(embedded, 0, narrowing);
      }
      if (inputs) {
        const Tensor gate = linear(x, layer["per_layer_input_gate"], inputs->size);
        const Tensor gated = glu(gate, inputs->all, kGelu, (index - inputs->first) * inputs->size);
        x = x + norm(linear(gated, layer["per_layer_projection"], width_),
                     layer["post_per_layer_input_norm"]);
      }
      x = scale(x, unpack(layer.tensor("layer_scalar", {1}))[0]);
    }
    Tensor logits = linear(norm(x, model_["norm"]), {table});
    if (const double cap = config_.number("final_logit_softcapping", 0); cap > 0)
      logits = soft_cap(logits, static_cast<float>(cap));
    network.graph.output = logits.id;
    return network;
  }

 private:
  /// The per-layer embeddings of a run of layers, side by side.
  struct LayerInputs {
    Tensor all;
    int first = 0;
    int size = 0;
  };

  Tensor norm(Tensor x, const Module& layer) const { return head_norm(x, layer, x.width()); }
  Tensor head_norm(Tensor x, const Module& layer, int size) const {
    return rms_norm(x, layer.tensor("weight", {size}), epsilon_);
  }

  Tensor self_attn(Tensor x, const Module& block, int index) {
    Window window = window_of(config_, index, false);
    const bool global = window.behind == Window::kUnbounded;
    window.blocks = !global && config_.text("use_bidirectional_attention", "") == "vision";
    const std::string kind = global ? "full_attention" : "sliding_attention";
    const int size = config_.count(global ? "global_head_dim" : "head_dim");
    Tensor query = linear(x, block["q_proj"], int64_t{config_.count("num_attention_heads")} * size);
    if (index == first_shared_ - 1) query = wanted_rows(query);
    const Rotary rotary = read_layer_rotary(checkpoint_, config_, kind, size);
    query = rope(head_norm(query, block["q_norm"], size), rotary);

    if (index < first_shared_) {
      const int64_t kv_width =
          int64_t{config_.count(global ? "num_global_key_value_heads" : "num_key_value_heads")} *
          size;
      const Tensor key = linear(x, block["k_proj"], kv_width);
      const Tensor value = global && config_.flag("attention_k_eq_v", false)
                               ? key
                               : linear(x, block["v_proj"], kv_width);
      latest_[kind] = {
          rope(head_norm(key, block["k_norm"], size), rotary),
          rms_norm(value, float_weight("no gain", 1, std::vector(size, 1.0F)), epsilon_)};
    } else if (!latest_.contains(kind)) {
      fail(Fault::bad_input, "{}: layer {} shares its keys, but no earlier {} layer has any",
           config_.source(), index, kind);
    }
    const auto [key, value] = latest_[kind];
    return linear(attention(query, key, value, {.head_size = size, .scale = 1, .window = window}),
                  block["o_proj"], width_);
  }

  Tensor feed_forward(Tensor x, const Module& layer, int index) const {
    const bool doubled = index >= first_shared_ && config_.flag("use_double_wide_mlp", false);
    const int64_t hidden = int64_t{config_.count("intermediate_size")} * (doubled ? 2 : 1);
    const Tensor dense =
        gated_mlp(norm(x, layer["pre_feedforward_layernorm"]), layer["mlp"], hidden, kGelu);
    if (!config_.flag("enable_moe_block", false)) return dense;
    return norm(dense, layer["post_feedforward_layernorm_1"]) +
           norm(mixture(x, layer), layer["post_feedforward_layernorm_2"]);
  }

  Tensor mixture(Tensor x, const Module& layer) const {
    const int count = config_.count("num_experts");
    const Module router = layer["router"];
    const Tensor routed =
        scale(rms_norm(x, router.tensor("scale", {width_}), epsilon_), 1 / square_root(width_));
    ExpertLayers stack =
        read_experts(layer["experts"], count, width_, config_.count("moe_intermediate_size"));
    stack.active = config_.count("top_k_experts");
    stack.activation = kGelu;
    stack.scales = router.tensor("per_expert_scale", {count});
    return experts(norm(x, layer["pre_feedforward_layernorm_2"]),
                   linear(routed, router["proj"], count), stack);
  }

  // The checkpoint has every layer's table side by side, and every layer's projection in one stack.
  LayerInputs layer_inputs(Tensor embedded, int first, int end) const {
    const int size = config_.count("hidden_size_per_layer_input");
    const int64_t all = int64_t{layers_} * size;
    const int64_t from = int64_t{first} * size;
    const int64_t count = int64_t{end - first} * size;
    const Weight tables = model_["embed_tokens_per_layer"].tensor("weight", {vocabulary_, all});
    const Weight projections = model_["per_layer_model_projection"].tensor("weight", {all, width_});
    // Dividing by sqrt(width) before a norm only changes what its epsilon is worth.
    const Tensor of_input = rms_norm(linear(embedded, {slice_rows(projections, from, count)}),
                                     model_["per_layer_projection_norm"].tensor("weight", {size}),
                                     epsilon_ * static_cast<float>(width_));
    const Tensor of_token = embed(*embedded.graph, slice_columns(tables, from, count),
                                  {.rows = embedded.rows(), .mapped = true});
    return {scale(scale(of_token, square_root(size)) + of_input, 1 / square_root(2)), first, size};
  }

  const Checkpoint& checkpoint_;
  Config config_;
  Module model_;
  int width_;
  int layers_;
  int vocabulary_;
  int first_shared_;  // from this layer on, none has keys of its own
  bool per_layer_;    // each layer has an embedding of its own
  float epsilon_;
  std::map<std::string, std::pair<Tensor, Tensor>> latest_;  // keys and values, by kind of layer
};

}  // namespace

Network trace_gemma4(const Checkpoint& checkpoint) {
  return Gemma4(checkpoint).trace();
}

}  // namespace quern
