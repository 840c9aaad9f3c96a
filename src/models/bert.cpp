// BERT: learned positions, and a layer norm after each sum. With a classifier it is a reranker.
#include "base/error.h"
#include "models/encoder_families.h"
#include "models/module.h"
#include "models/settings.h"

namespace quern {
namespace {

class Bert {
 public:
  explicit Bert(const Checkpoint& checkpoint)
      : config_(checkpoint.config),
        root_(checkpoint),
        width_(config_.count("hidden_size")),
        heads_(config_.count("num_attention_heads")),
        epsilon_(static_cast<float>(config_.number("layer_norm_eps", 1e-12))) {
    require_setting(config_, "hidden_act", "gelu");
    require_setting(config_, "position_embedding_type", "absolute");
    if (width_ % heads_ != 0) {
      fail(Fault::bad_input, "{}: hidden_size {} does not divide among {} heads", config_.source(),
           width_, heads_);
    }
  }

  void trace(EncoderNetwork& network) const {
    network.layers = config_.count("num_hidden_layers");
    network.vocabulary = config_.count("vocab_size");
    network.context = network.positions = config_.count("max_position_embeddings");
    network.reads_coordinates = true;

    Tensor x = embeddings(network);
    for (int index = 0; index < network.layers; ++index) {
      const Module layer = root_["encoder"]["layer"][index];
      Tensor heads = self_attention(x, layer["attention"]["self"]);
      // After the last attention, no token affects another.
      if (network.reranker && index == network.layers - 1) {
        heads = wanted_rows(heads);
        x = wanted_rows(x);
      }
      x = output(heads, x, layer["attention"]["output"]);
      const Tensor hidden =
          linear(x, layer["intermediate"]["dense"], config_.count("intermediate_size"));
      x = output(apply(hidden, Function::gelu), x, layer["output"]);
    }
    network.graph.output = (network.reranker ? score(x) : sentence_vector(x, network.modules)).id;
  }

 private:
  Tensor norm(Tensor x, const Module& layer) const {
    return layer_norm(x, layer.tensor("weight", {width_}), layer.tensor("bias", {width_}),
                      epsilon_);
  }

  Tensor embeddings(EncoderNetwork& network) const {
    const Module block = root_["embeddings"];
    const auto rows = [&](const char* table, int count, std::optional<int> axis) {
      return embed(network.graph, block[table].tensor("weight", {count, width_}), {.axis = axis});
    };
    const int segments = config_.count("type_vocab_size", 2);
    if (network.reranker && segments < 2) {
      fail(Fault::unsupported, "{}: type_vocab_size is 1; a reranker needs 2", config_.source());
    }
    Tensor x = rows("word_embeddings", network.vocabulary, {});
    x = x + rows("token_type_embeddings", segments, kSegmentAxis);
    x = x + rows("position_embeddings", network.positions, kPositionAxis);
    return norm(x, block["LayerNorm"]);
  }

  Tensor self_attention(Tensor x, const Module& block) const {
    const Tensor query = linear(x, block["query"], width_);
    const Tensor key = linear(x, block["key"], width_);
    const Tensor value = linear(x, block["value"], width_);
    return attention(query, key, value,
                     {.head_size = width_ / heads_, .window = {.ahead = Window::kUnbounded}});
  }

  Tensor output(Tensor x, Tensor residual, const Module& block) const {
    return norm(residual + linear(x, block["dense"], width_), block["LayerNorm"]);
  }

  Tensor score(Tensor first) const {
    const Tensor pooled = apply(linear(first, root_["pooler"]["dense"], width_), Function::tanh);
    if (const size_t labels = config_.section("id2label").keys().size(); labels > 1) {
      fail(Fault::unsupported, "{} describes a classifier with {} labels; a reranker has one",
           config_.source(), labels);
    }
    return linear(pooled, root_["classifier"], 1);
  }

  Config config_;
  Module root_;
  int width_;
  int heads_;
  float epsilon_;
};

}  // namespace

void trace_bert(const Checkpoint& checkpoint, EncoderNetwork& network) {
  Bert(checkpoint).trace(network);
}

}  // namespace quern
