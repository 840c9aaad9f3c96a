// Gemma 4's hearing: a conformer over mel frames, or in the 12B a projection of raw samples.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.h"
#include "media/mel.h"
#include "models/gemma4_towers.h"
#include "models/settings.h"

namespace quern {
namespace {

constexpr int kFrontTaps = 3;
constexpr int kMostChannels = 4096;

// The reference scales keys by this. It goes into the scale of the scores instead.
const double kKeyScale = std::log2(1 + std::numbers::e);

template <typename Function>
Weight transformed(const Weight& weight, const Function& function) {
  std::vector<float> values = unpack(weight);
  for (float& value : values) value = static_cast<float>(function(value));
  return float_weight(weight.name, 1, std::move(values));
}

// From the stored [out, in, taps] to one row of [taps, in, out].
Weight read_kernel(const Module& convolution, int64_t outputs, int64_t inputs, int64_t taps) {
  const Weight weight = convolution.tensor("weight", {outputs, inputs * taps});
  const std::vector<float> stored = unpack(weight);
  std::vector<float> kernel;
  kernel.reserve(stored.size());
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t in = 0; in < inputs; ++in) {
      for (int64_t out = 0; out < outputs; ++out) {
        kernel.push_back(stored[(out * inputs + in) * taps + tap]);
      }
    }
  }
  return float_weight(weight.name, 1, std::move(kernel));
}

// The sines and then the cosines of a distance, at wavelengths that rise 10,000-fold.
std::vector<double> sinusoids(int distance, int width) {
  const int half = width / 2;
  std::vector<double> waves(width);
  for (int index = 0; index < half; ++index) {
    const double angle = distance * std::pow(1e4, -index / std::max(half - 1.0, 1.0));
    waves[index] = std::sin(angle);
    waves[half + index] = std::cos(angle);
  }
  return waves;
}

// The reference attends in chunks. When a chunk is as long as the reach, that is a plain window.
Window window_of(const Config& config) {
  const int reach = config.count("attention_context_left", 13) - 1;
  constexpr int kLongestReach = 32;
  if (reach > kLongestReach || config.count("attention_chunk_size", 12) != reach ||
      config.index("attention_context_right", 0) != 0) {
    fail(Fault::unsupported,
         "{}: expected an attention_chunk_size of at most {} and one less than "
         "attention_context_left, and no attention_context_right",
         config.source(), kLongestReach);
  }
  return {.behind = reach - 1};
}

class Conformer {
 public:
  explicit Conformer(const TowerParts& parts)
      : parts_(parts),
        config_(parts.config()),
        model_(parts["audio_tower"]),
        width_(config_.count("hidden_size")),
        head_size_(width_ / config_.count("num_attention_heads")),
        window_(window_of(config_)) {
    require_setting(config_, "hidden_act", "silu");
  }

  Tensor trace(Tensor mel_lines) const {
    Tensor x = subsample(mel_lines, model_["subsample_conv_projection"]);
    for (int index = 0; index < config_.count("num_hidden_layers"); ++index) {
      const Module layer = model_["layers"][index];
      x = x + feed_forward(x, layer["feed_forward1"]);
      x = x + parts_.norm(self_attn(parts_.norm(x, layer["norm_pre_attn"]), layer["self_attn"]),
                          layer["norm_post_attn"]);
      x = x + light_convolution(x, layer["lconv1d"]);
      x = x + feed_forward(x, layer["feed_forward2"]);
      x = parts_.norm(x, layer["norm_out"]);
    }
    return linear(x, model_["output_proj"], config_.count("output_proj_dims", 1536));
  }

 private:
  // Two convolutions each halve the frames and the bins.
  Tensor subsample(Tensor x, const Module& block) const {
    std::vector<int64_t> channels = config_.integers("subsampling_conv_channels");
    if (channels.empty()) channels = {128, 32};
    if (channels.size() != 2 || std::ranges::max(channels) > kMostChannels) {
      fail(Fault::unsupported, "{}: subsampling_conv_channels must be two counts up to {}",
           config_.source(), kMostChannels);
    }
    const auto halving = [](int size) {
      return StripKernel::Axis{.size = size, .taps = kFrontTaps, .stride = 2, .before = 1};
    };
    const auto stage = [&](const Module& layer, int64_t outputs, int64_t inputs,
                           const StripKernel& strip) {
      const Weight kernel = read_kernel(layer["conv"], outputs, inputs, kFrontTaps * kFrontTaps);
      const Weight gain = layer["norm"].tensor("weight", {outputs});
      x = apply(layer_norm(convolve(x, kernel, strip), gain, {}, parts_.epsilon()), Function::relu);
    };
    // Each line of the first comes with its own frames.
    const StripKernel::Axis own_frames{.size = AudioTower::kTokenLines * AudioTower::kLineFrames,
                                       .taps = AudioTower::kLineFrames,
                                       .stride = AudioTower::kLineFrames};
    stage(block["layer0"], channels[0], 1, {own_frames, halving(kMelBins)});
    stage(block["layer1"], channels[1], channels[0],
          {halving(AudioTower::kTokenLines), halving(kMelBins / 2)});
    return linear(x, block["input_proj_linear"], width_);
  }

  Tensor feed_forward(Tensor x, const Module& block) const {
    x = parts_.clipped_linear(parts_.norm(x, block["pre_layer_norm"]), block["ffw_layer_1"],
                              int64_t{4} * width_);
    x = parts_.clipped_linear(apply(x, Function::silu), block["ffw_layer_2"], width_);
    const double share = config_.number("residual_weight", 0.5);
    const Weight gain = transformed(block["post_layer_norm"].tensor("weight", {width_}),
                                    [&](double stored) { return share * stored; });
    return rms_norm(x, gain, parts_.epsilon());
  }

  Tensor self_attn(Tensor x, const Module& block) const {
    const Tensor query = parts_.clipped_linear(x, block["q_proj"], width_);
    const Tensor key = parts_.clipped_linear(x, block["k_proj"], width_);
    const Tensor value = parts_.clipped_linear(x, block["v_proj"], width_);
    const Weight gain = transformed(block.tensor("per_dim_scale", {head_size_}),
                                    [](double stored) { return std::log1p(std::exp(stored)); });
    const AttentionOptions options{
        .head_size = head_size_,
        .scale = static_cast<float>(kKeyScale / (std::sqrt(head_size_) * std::numbers::ln2)),
        .window = window_,
        .relative_keys = relative_keys(block["relative_k_proj"]),
        .cap = static_cast<float>(config_.number("attention_logit_cap", 50))};
    return parts_.clipped_linear(attention(affine(query, gain), key, value, options), block["post"],
                                 width_);
  }

  // [distances, width]. They are added to keys that have not been scaled.
  Weight relative_keys(const Module& projection) const {
    const Weight weight = projection.tensor("weight", {width_, width_});
    const std::vector<float> matrix = unpack(weight);
    std::vector<float> keys;
    for (int distance = 0; distance <= window_.behind; ++distance) {
      const std::vector<double> waves = sinusoids(distance, width_);
      for (auto row = matrix.begin(); row != matrix.end(); row += width_) {
        const double key = std::transform_reduce(waves.begin(), waves.end(), row, 0.0);
        keys.push_back(static_cast<float>(key / kKeyScale));
      }
    }
    return float_weight(weight.name, 1, std::move(keys));
  }

  Tensor light_convolution(Tensor x, const Module& block) const {
    const Tensor normed = parts_.norm(x, block["pre_layer_norm"]);
    const auto half = [&](int index) {
      ClippedDense start = parts_.clipped(block["linear_start"], int64_t{2} * width_, width_);
      start.dense.weight = slice_rows(start.dense.weight, int64_t{index} * width_, width_);
      return linear(normed, start);
    };
    const Tensor value = half(0);
    const Tensor gated = value * apply(half(1), Function::sigmoid);
    const int taps = config_.count("conv_kernel_size", 5);
    const Tensor mixed = convolve(gated, read_kernel(block["depthwise_conv1d"], width_, 1, taps),
                                  {.lines = {.taps = taps, .before = taps - 1}, .depthwise = true});
    return parts_.clipped_linear(apply(parts_.norm(mixed, block["conv_norm"]), Function::silu),
                                 block["linear_end"], width_);
  }

  const TowerParts& parts_;
  const Config& config_;
  Module model_;
  int width_;
  int head_size_;
  Window window_;
};

}  // namespace

AudioTower trace_gemma4_audio(const TowerParts& parts) {
  AudioTower tower{.graph = {.whole_sequences = true}};
  if (parts.encoder_free()) {
    tower.width = parts.config().count("audio_embed_dim", 640);
    tower.graph.output = parts.soft_tokens(input(tower.graph, tower.width)).id;
  } else {
    tower.input = AudioTower::Input::mel_lines;
    tower.width = AudioTower::kTokenLines * AudioTower::kLineFrames * kMelBins;
    const Tensor heard = Conformer(parts).trace(input(tower.graph, tower.width));
    tower.graph.output = parts.soft_tokens(heard).id;
  }
  return tower;
}

}  // namespace quern
