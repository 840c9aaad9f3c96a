#include "models/z_image.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "graph/batch.h"
#include "models/families.h"
#include "models/module.h"

namespace quern {
namespace {

using Form = Modulation::Form;

// The reference fixes these in its code.
constexpr int kConditionWidth = 256;
constexpr int kTimeHidden = 1024;
constexpr float kHeadEpsilon = 1e-5F;
constexpr float kFinalEpsilon = 1e-6F;
constexpr const char* kPatchKey = "2-1";  // pixels on a side, and frames

constexpr Window kEverything{.ahead = Window::kUnbounded};
// The image is a block at the start of the sequence, so it sees all of itself and no caption.
constexpr Window kImageAlone{.blocks = true};

void require_list(const Config& config, const char* key, int64_t only) {
  if (const auto list = config.integers(key); !list.empty() && list != std::vector{only}) {
    fail(Fault::unsupported, "{}: only {} [{}] is supported", config.source(), key, only);
  }
}

std::array<int, kAxes> read_axes(const Config& config, const char* key, int least) {
  constexpr int kMost = 1 << 14;
  const std::vector<int64_t> axes = config.integers(key);
  const auto is_plausible = [&](int64_t size) { return size >= least && size <= kMost; };
  if (axes.size() != kAxes || !std::ranges::all_of(axes, is_plausible)) {
    fail(Fault::bad_input, "{}: expected {} to list {} numbers from {} to {}", config.source(), key,
         kAxes, least, kMost);
  }
  return {static_cast<int>(axes[0]), static_cast<int>(axes[1]), static_cast<int>(axes[2])};
}

Rotary read_axial_rotary(const Config& config, int head_size) {
  const std::array<int, kAxes> widths = read_axes(config, "axes_dims", 2);
  const double theta = config.number("rope_theta", 256);
  if (theta <= 0) fail(Fault::bad_input, "{}: expected a positive rope_theta", config.source());
  Rotary rotary{.axis_ends = std::array{widths[0] / 2, (widths[0] + widths[1]) / 2}};
  for (const int width : widths) {
    for (int pair = 0; pair < width / 2; ++pair) {
      rotary.frequencies.push_back(static_cast<float>(std::pow(theta, -2.0 * pair / width)));
    }
  }
  if (2 * std::ssize(rotary.frequencies) != head_size) {
    fail(Fault::bad_input, "{}: expected axes_dims to be even and add up to the head size, {}",
         config.source(), head_size);
  }
  return rotary;
}

class Transformer {
 public:
  explicit Transformer(const Checkpoint& checkpoint)
      : config_(checkpoint.config),
        root_(checkpoint),
        width_(config_.count("dim")),
        head_size_(width_ / config_.count("n_heads")),
        hidden_(config_.count("intermediate_size")),
        refiners_(config_.index("n_refiner_layers", 2)),
        epsilon_(static_cast<float>(config_.number("norm_eps", 1e-5))),
        head_norms_(config_.flag("qk_norm", true)),
        rotary_(read_axial_rotary(config_, head_size_)) {}

  Graph trace_caption(int feature_width) const {
    Graph graph{.whole_sequences = true};
    const Module embedder = root_["cap_embedder"];
    Tensor x = splice(linear(norm(input(graph, feature_width), embedder[0]), embedder[1], width_));
    for (int index = 0; index < refiners_; ++index) {
      x = block(x, root_["context_refiner"][index], {}, kEverything);
    }
    graph.output = x.id;
    return graph;
  }

  Graph trace_evaluation(int patch_width, int layers) const {
    Graph graph{.whole_sequences = true, .rounded_sums = true};
    const Tensor patches = input(graph, patch_width);
    const Tensor time = embed_time(condition(graph, ZImage::kTimeFeatures));
    // Before any block, so that a block's first norm can be fused with the sum that precedes it.
    const std::vector<Tensor> refiner_factors = factors(time, root_["noise_refiner"], refiners_);
    const std::vector<Tensor> layer_factors = factors(time, root_["layers"], layers);

    Tensor x = splice(linear(patches, root_["all_x_embedder"][kPatchKey], width_));
    for (int index = 0; index < refiners_; ++index) {
      x = block(x, root_["noise_refiner"][index], refiner_factors[index], kImageAlone);
    }
    x = splice(x);
    for (int index = 0; index < layers; ++index) {
      x = block(x, root_["layers"][index], layer_factors[index], kEverything);
    }
    graph.output = project_out(x, time, patch_width).id;
    return graph;
  }

  std::vector<float> pad_rows(const char* name) const {
    const std::vector<float> token = unpack(root_.tensor(name, {width_}));
    std::vector<float> rows;
    for (int row = 0; row < ZImage::kRowMultiple; ++row) {
      rows.insert(rows.end(), token.begin(), token.end());
    }
    return rows;
  }

 private:
  Tensor norm(Tensor x, const Module& layer) const {
    return rms_norm(x, layer.tensor("weight", {x.width()}), epsilon_);
  }

  Tensor embed_time(Tensor features) const {
    const Module mlp = root_["t_embedder"]["mlp"];
    const Tensor hidden = apply(linear(features, mlp[0], kTimeHidden), Function::silu);
    return linear(hidden, mlp[2], std::min(width_, kConditionWidth));
  }

  // For each block: the scale and the gate of its attention, and then those of its feed-forward.
  std::vector<Tensor> factors(Tensor time, const Module& blocks, int count) const {
    std::vector<Tensor> all;
    while (std::ssize(all) < count) {
      const Module block = blocks[static_cast<int>(all.size())];
      all.push_back(linear(time, block["adaLN_modulation"][0], int64_t{4} * width_));
    }
    return all;
  }

  Tensor block(Tensor x, const Module& layer, std::optional<Tensor> factors,
               const Window& window) const {
    const auto modulated = [&](Tensor value, const char* name, int slice, Form form) {
      const Tensor normed = norm(value, layer[name]);
      return factors ? modulate(normed, *factors, slice * width_, form) : normed;
    };
    const Tensor attended =
        attend(modulated(x, "attention_norm1", 0, Form::one_plus), layer["attention"], window);
    x = x + modulated(attended, "attention_norm2", 1, Form::tanh);
    const Tensor fed =
        feed_forward(modulated(x, "ffn_norm1", 2, Form::one_plus), layer["feed_forward"]);
    return x + modulated(fed, "ffn_norm2", 3, Form::tanh);
  }

  Tensor attend(Tensor x, const Module& layer, const Window& window) const {
    const auto turned = [&](Tensor heads, const char* gain) {
      if (head_norms_) {
        heads = rms_norm(heads, layer[gain].tensor("weight", {head_size_}), kHeadEpsilon);
      }
      return rope(heads, rotary_);
    };
    const Tensor query = turned(linear(x, layer["to_q"], width_), "norm_q");
    const Tensor key = turned(linear(x, layer["to_k"], width_), "norm_k");
    const Tensor value = linear(x, layer["to_v"], width_);
    const Tensor heads = attention(query, key, value, {.head_size = head_size_, .window = window});
    return linear(heads, layer["to_out"][0], width_);
  }

  Tensor feed_forward(Tensor x, const Module& layer) const {
    const Tensor gate = linear(x, layer["w1"], hidden_);
    const Tensor up = linear(x, layer["w3"], hidden_);
    return linear(glu(gate, up), layer["w2"], width_);
  }

  Tensor project_out(Tensor x, Tensor time, int patch_width) const {
    const Module layer = root_["all_final_layer"][kPatchKey];
    const Tensor scale = linear(apply(time, Function::silu), layer["adaLN_modulation"][1], width_);
    const Weight ones = float_weight("a gain of one", 1, std::vector(width_, 1.0F));
    const Tensor normed = layer_norm(x, ones, {}, kFinalEpsilon);
    return linear(modulate(normed, scale, 0, Form::one_plus), layer["linear"], patch_width);
  }

  const Config& config_;
  Module root_;
  int width_;
  int head_size_;
  int hidden_;
  int refiners_;
  float epsilon_;
  bool head_norms_;
  Rotary rotary_;
};

}  // namespace

void ZImage::write_time(float noise_level, std::span<float> features) const {
  constexpr int kHalf = kTimeFeatures / 2;
  const double time = time_scale * (1.0 - noise_level);
  for (int index = 0; index < kHalf; ++index) {
    const double angle = time * std::pow(1e4, -static_cast<double>(index) / kHalf);
    features[index] = static_cast<float>(std::cos(angle));
    features[kHalf + index] = static_cast<float>(std::sin(angle));
  }
}

ZImage trace_z_image(const Pipeline& pipeline) {
  const Config& config = pipeline.transformer.config;
  require_list(config, "all_patch_size", ZImage::kPatchSide);
  require_list(config, "all_f_patch_size", 1);
  const Config& text = pipeline.text_encoder.config;
  const int feature_width = config.count("cap_feat_dim");
  if (text.text("model_type") != "qwen3" || text.count("hidden_size") != feature_width) {
    fail(Fault::bad_input, "{} is a {} of width {}, but the transformer needs a qwen3 of width {}",
         pipeline.text_encoder.path.string(), text.text("model_type"), text.count("hidden_size"),
         feature_width);
  }
  const Transformer transformer(pipeline.transformer);
  const std::array<int, kAxes> positions = read_axes(config, "axes_lens", 1);
  ZImage model{.text = trace_qwen3_features(pipeline.text_encoder),
               .caption = transformer.trace_caption(feature_width),
               .caption_pads = transformer.pad_rows("cap_pad_token"),
               .image_pads = transformer.pad_rows("x_pad_token"),
               .vocabulary = text.count("vocab_size"),
               .layers = config.count("n_layers"),
               .channels = config.count("in_channels"),
               // The padded caption starts at position 1, and the image has the one after it.
               .longest_caption = (positions[0] - 2) / ZImage::kRowMultiple * ZImage::kRowMultiple,
               .longest_side = std::min(positions[1], positions[2]),
               .time_scale = static_cast<float>(config.number("t_scale", 1000))};
  if (model.longest_caption <= 0) {
    fail(Fault::bad_input, "{}: axes_lens leaves no position for a caption", config.source());
  }
  // Checked against a tensor first, so that an absurd number of channels cannot overflow.
  pipeline.transformer.tensor(fmt::format("all_final_layer.{}.linear.bias", kPatchKey),
                              {int64_t{ZImage::kPatchSide} * ZImage::kPatchSide * model.channels});
  model.evaluation = transformer.trace_evaluation(model.patch_width(), model.layers);
  return model;
}

}  // namespace quern
