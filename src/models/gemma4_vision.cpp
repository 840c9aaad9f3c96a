// Gemma 4's vision: a transformer over the patches of a picture, or in the 12B a single layer.
#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/gemma4_towers.h"
#include "models/settings.h"

namespace quern {
namespace {

constexpr int kChannels = 3;
constexpr float kWhite = 255;

int side_of(const Config& config, std::string_view key, int usual) {
  constexpr int kLongest = 64;
  const int side = config.count(key, usual);
  if (side > kLongest) {
    fail(Fault::unsupported, "{}: {} is {}; expected at most {}", config.source(), key, side,
         kLongest);
  }
  return side;
}

Tensor patch_bytes(VisionTower& tower) {
  tower.graph.whole_sequences = true;
  return input(tower.graph, tower.patch_side * tower.patch_side * kChannels, Element::u8);
}

// `tables` is [axes, positions, width].
Tensor add_positions(Tensor x, const Weight& tables) {
  for (const int axis : {0, 1}) x = x + embed(*x.graph, slice_matrix(tables, axis), {.axis = axis});
  return x;
}

// As stored, the first half of a head turns with a patch's column and the second with its row, and
// each half has its own pairs. With the middle quarters exchanged, i pairs with i + head/2. Q and K
// change alike, so their scores do not.
Weight pair_across_halves(Weight weight, int head_size) {
  weight.paired_head = head_size;
  weight.paired_run = head_size / 4;
  return weight;
}

Weight pair_gain(const Weight& gain) {
  const Weight column = float_weight(gain.name, gain.columns, unpack(gain));
  return float_weight(gain.name, 1,
                      unpack(pair_across_halves(column, static_cast<int>(gain.columns))));
}

class VisionEncoder {
 public:
  explicit VisionEncoder(const TowerParts& parts)
      : parts_(parts),
        config_(parts.config()),
        model_(parts["vision_tower"]),
        width_(config_.count("hidden_size")),
        heads_(config_.count("num_attention_heads")),
        kv_heads_(config_.count("num_key_value_heads", heads_)),
        head_size_(config_.count("head_dim", 64)) {
    require_setting(config_, "hidden_activation", "gelu_pytorch_tanh");
    if (head_size_ % 4 != 0) {
      fail(Fault::bad_input, "{}: head_dim is {}; turning on two axes needs a multiple of 4",
           config_.source(), head_size_);
    }
  }

  void trace(VisionTower& tower) const {
    tower.positions = config_.count("position_embedding_size", 10'240);
    Tensor x = embed_patches(patch_bytes(tower), tower.positions);
    for (int index = 0; index < config_.count("num_hidden_layers"); ++index) {
      const Module layer = model_["encoder"]["layers"][index];
      x = x + parts_.norm(self_attn(parts_.norm(x, layer["input_layernorm"]), layer["self_attn"]),
                          layer["post_attention_layernorm"]);
      x = x + parts_.norm(mlp(parts_.norm(x, layer["pre_feedforward_layernorm"]), layer["mlp"]),
                          layer["post_feedforward_layernorm"]);
    }
    tower.graph.output = parts_.soft_tokens(pool_patches(x)).id;
  }

 private:
  Tensor embed_patches(Tensor bytes, int positions) const {
    const Module embedder = model_["patch_embedder"];
    const Tensor centred =
        affine(bytes, float_weight("pixel gain", 1, std::vector(bytes.width(), 2 / kWhite)),
               float_weight("pixel bias", 1, std::vector(bytes.width(), -1.0F)));
    return add_positions(linear(centred, embedder["input_proj"], width_),
                         embedder.tensor("position_embedding_table", {2, positions, width_}));
  }

  Tensor self_attn(Tensor x, const Module& block) const {
    const Tensor query = turned_heads(x, block["q_proj"], block["q_norm"], heads_);
    const Tensor key = turned_heads(x, block["k_proj"], block["k_norm"], kv_heads_);
    const Tensor value =
        parts_.plain_norm(parts_.clipped_linear(x, block["v_proj"], key.width()), head_size_);
    const AttentionOptions options{
        .head_size = head_size_, .scale = 1, .window = {.ahead = Window::kUnbounded}};
    return parts_.clipped_linear(attention(query, key, value, options), block["o_proj"], width_);
  }

  Tensor turned_heads(Tensor x, const Module& projection, const Module& norm, int heads) const {
    ClippedDense layer = parts_.clipped(projection, int64_t{heads} * head_size_, width_);
    layer.dense.weight = pair_across_halves(layer.dense.weight, head_size_);
    const Weight gain = pair_gain(norm.tensor("weight", {head_size_}));
    return rope(rms_norm(linear(x, layer), gain, parts_.epsilon()), rotary());
  }

  Rotary rotary() const {
    const double base = config_.section("rope_parameters").number("rope_theta", 100);
    const int axis_pairs = head_size_ / 4;
    Rotary rotary{.axis_ends = {{axis_pairs, 2 * axis_pairs}}};
    for (int pair = 0; pair < 2 * axis_pairs; ++pair) {
      const double exponent = static_cast<double>(pair % axis_pairs) / axis_pairs;
      rotary.frequencies.push_back(static_cast<float>(std::pow(base, -exponent)));
    }
    return rotary;
  }

  Tensor mlp(Tensor x, const Module& block) const {
    const int hidden = config_.count("intermediate_size");
    const Tensor gate = parts_.clipped_linear(x, block["gate_proj"], hidden);
    const Tensor up = parts_.clipped_linear(x, block["up_proj"], hidden);
    return parts_.clipped_linear(glu(gate, up, kGelu), block["down_proj"], width_);
  }

  Tensor pool_patches(Tensor x) const {
    const float root = std::sqrt(static_cast<float>(width_));
    if (!config_.flag("standardize", false)) return scale(pool(x, {Pooling::mean}), root);
    // (root * x - std_bias) * std_scale cancels values near 50,000, so it must see the stream while
    // that is still in f32. The mean of the results is the same.
    const Weight stored_gain = model_.tensor("std_scale", {width_});
    const Weight stored_bias = model_.tensor("std_bias", {width_});
    std::vector<float> gain = unpack(stored_gain);
    std::vector<float> bias = unpack(stored_bias);
    for (int column = 0; column < width_; ++column) {
      bias[column] *= -gain[column];
      gain[column] *= root;
    }
    return pool(affine(x, float_weight(stored_gain.name, 1, std::move(gain)),
                       float_weight(stored_bias.name, 1, std::move(bias))),
                {Pooling::mean});
  }

  const TowerParts& parts_;
  const Config& config_;
  Module model_;
  int width_;
  int heads_;
  int kv_heads_;
  int head_size_;
};

// One patch is one soft token.
void trace_without_encoder(const TowerParts& parts, VisionTower& tower) {
  constexpr float kEpsilon = 1e-5F;
  const Module embedder = parts["vision_embedder"];
  const int width = parts.config().count("mm_embed_dim");
  const auto norm = [&](Tensor x, std::string_view name, float epsilon) {
    return layer_norm(x, embedder[name].tensor("weight", {x.width()}),
                      embedder[name].tensor("bias", {x.width()}), epsilon);
  };
  tower.patch_side *= std::exchange(tower.token_side, 1);
  tower.positions = parts.config().count("mm_posemb_size", 1120);
  const Weight tables = embedder.tensor("pos_embedding", {tower.positions, 2, width});

  // The norm wants pixels from 0 to 1, which matters only to its epsilon.
  Tensor x = norm(patch_bytes(tower), "patch_ln1", kEpsilon * kWhite * kWhite);
  x = norm(linear(x, embedder["patch_dense"], width), "patch_ln2", kEpsilon);
  x = norm(add_positions(x, swap_matrices_and_rows(tables)), "pos_norm", kEpsilon);
  tower.graph.output = parts.soft_tokens(x).id;
}

}  // namespace

VisionTower trace_gemma4_vision(const TowerParts& parts) {
  VisionTower tower{.patch_side = side_of(parts.config(), "patch_size", 16),
                    .token_side = side_of(parts.config(), "pooling_kernel_size", 3)};
  if (parts.encoder_free()) {
    trace_without_encoder(parts, tower);
  } else {
    VisionEncoder(parts).trace(tower);
  }
  return tower;
}

}  // namespace quern
