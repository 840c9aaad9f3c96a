#include "models/gemma4_towers.h"

#include <vector>

#include "base/error.h"

namespace quern {
namespace {

std::string projection_name(const std::string& sense) {
  return "embed_" + sense + ".embedding_projection";
}

// A model with no head, such as EmbeddingGemma 2, names its tensors from one level down.
Module root_of(const Checkpoint& checkpoint, const std::string& sense) {
  const Module top(checkpoint);
  return top[projection_name(sense)].has("weight") ? top : top["model"];
}

}  // namespace

Tensor linear(Tensor x, const ClippedDense& layer) {
  return linear(layer.input == Bounds{} ? x : clamp(x, layer.input), layer.dense);
}

TowerParts::TowerParts(const Checkpoint& checkpoint, const std::string& sense)
    : config_(checkpoint.config.section(sense + "_config")),
      root_(root_of(checkpoint, sense)),
      projection_(root_[projection_name(sense)]),
      token_width_(checkpoint.config.section("text_config").count("hidden_size")),
      epsilon_(static_cast<float>(config_.number("rms_norm_eps", 1e-6))),
      encoder_free_(config_.text("model_type", checkpoint.config.text("model_type"))
                        .starts_with("gemma4_unified")),
      clips_(config_.flag("use_clipped_linears", sense == "audio")) {}

bool TowerParts::is_held(const Checkpoint& checkpoint, const std::string& sense) {
  return root_of(checkpoint, sense)[projection_name(sense)].has("weight");
}

Tensor TowerParts::norm(Tensor x, const Module& layer) const {
  return rms_norm(x, layer.tensor("weight", {x.width()}), epsilon_);
}

Tensor TowerParts::plain_norm(Tensor x, int size) const {
  return rms_norm(x, float_weight("no gain", 1, std::vector(size, 1.0F)), epsilon_);
}

Bounds TowerParts::bounds(const Module& layer, const std::string& side) const {
  if (!clips_ || !layer.has(side + "_min")) return {};
  const Weight low = layer.tensor(side + "_min", {1});
  const Bounds read{unpack(low)[0], unpack(layer.tensor(side + "_max", {1}))[0]};
  if (read.low <= read.high) return read;
  fail(Fault::bad_input, "tensor {} and its {}_max give the bounds {} to {}, which hold nothing",
       low.name, side, read.low, read.high);
}

ClippedDense TowerParts::clipped(const Module& layer, int64_t outputs, int64_t inputs) const {
  Dense dense = layer["linear"].dense(outputs, inputs);
  dense.bounds = bounds(layer, "output");
  return {bounds(layer, "input"), dense};
}

Tensor TowerParts::clipped_linear(Tensor x, const Module& layer, int64_t outputs) const {
  return linear(x, clipped(layer, outputs, x.width()));
}

Tensor TowerParts::soft_tokens(Tensor x) const {
  const Dense projection = projection_.dense(token_width_, x.width());
  return linear(plain_norm(x, x.width()), projection);
}

}  // namespace quern
