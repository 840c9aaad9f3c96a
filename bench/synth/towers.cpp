#include "synth/towers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/row_reader.h"
#include "synth/gguf_file.h"
#include "synth/vocabulary.h"

namespace quern::synth {
namespace {

using safetensors::JsonObject;
using safetensors::Shape;

constexpr int kColors = 3;
constexpr int kPatch = 16;
constexpr int kPooling = 3;
constexpr int kPatchValues = kColors * kPatch * kPatch;
constexpr int kPositions = 10240;
// The conformer
constexpr std::array kChannels{128, 32};
constexpr int kMelBins = 128;
constexpr int kSquareTaps = 9;
constexpr int kDepthwiseTaps = 5;
constexpr int kAudioOutput = 1536;
// Without encoders
constexpr int kLargePatchPositions = 1120;
constexpr int kFrameSamples = 640;

// Every product keeps a deviation of 1, so bounds here bite now and then. Trained towers give Q, K
// and V the same bounds too.
constexpr float kBound = 3.5F;
constexpr float kBranchGain = 0.3F;
constexpr float kHeadGain = 0.5F;  // scores, which are not scaled, spread by 2
constexpr float kWobble = 0.02F;

class Lister {
 public:
  explicit Lister(const Architecture& model) : model_(model) {}

  std::vector<Tensor> list() && {
    if (model_.vision.layers > 0) vision_encoder(model_.vision);
    if (model_.audio.layers > 0) conformer(model_.audio);
    if (model_.encoder_free) {
      patch_embedder();
      projection("audio", kFrameSamples);
    }
    return std::move(tensors_);
  }

 private:
  void enter(std::string prefix, int layer = -1) {
    prefix_ = layer < 0 ? std::move(prefix) : fmt::format("{}{}.", prefix, layer);
    layer_ = layer;
  }

  void add(const std::string& name, Shape shape, float deviation, float mean = 0,
           Role role = Role::small) {
    tensors_.push_back({prefix_ + name, role, std::move(shape), deviation, layer_, mean});
  }

  void gain(const std::string& module, int width, float mean = 1) {
    add(module + ".weight", {width}, kWobble, mean);
  }

  void matrix(const std::string& module, int outputs, int inputs, Role role = Role::tower) {
    add(module + ".weight", {outputs, inputs}, 1 / std::sqrt(static_cast<float>(inputs)), 0, role);
  }

  void clipped(const Tower& tower, const std::string& module, int outputs, int inputs) {
    matrix(module + ".linear", outputs, inputs);
    if (!tower.clipped) return;
    for (const std::string side : {".input", ".output"}) {
      add(module + side + "_min", {1}, 0, -kBound);
      add(module + side + "_max", {1}, 0, kBound);
    }
  }

  void projection(const std::string& sense, int inputs) {
    enter("model.embed_" + sense + ".");
    matrix("embedding_projection", model_.hidden, inputs, Role::matrix);
  }

  void vision_layer(const Tower& tower) {
    gain("input_layernorm", tower.width);
    for (const std::string part : {"q", "k", "v", "o"}) {
      clipped(tower, "self_attn." + part + "_proj", tower.width, tower.width);
    }
    gain("self_attn.q_norm", tower.head(), kHeadGain);
    gain("self_attn.k_norm", tower.head(), kHeadGain);
    gain("post_attention_layernorm", tower.width, kBranchGain);
    gain("pre_feedforward_layernorm", tower.width);
    clipped(tower, "mlp.gate_proj", tower.intermediate, tower.width);
    clipped(tower, "mlp.up_proj", tower.intermediate, tower.width);
    clipped(tower, "mlp.down_proj", tower.width, tower.intermediate);
    gain("post_feedforward_layernorm", tower.width, kBranchGain);
  }

  void vision_encoder(const Tower& tower) {
    enter("model.vision_tower.");
    matrix("patch_embedder.input_proj", tower.width, kPatchValues, Role::small);
    add("patch_embedder.position_embedding_table", {2, kPositions, tower.width}, kBranchGain);
    if (tower.standardized) {
      add("std_bias", {tower.width}, 1);
      add("std_scale", {tower.width}, kWobble, 1);
    }
    for (int layer = 0; layer < tower.layers; ++layer) {
      enter(std::string(kVisionGgufNames.layers), layer);
      vision_layer(tower);
    }
    projection("vision", tower.width);
  }

  void conformer_layer(const Tower& tower) {
    const int width = tower.width;
    for (const std::string block : {"feed_forward1.", "feed_forward2."}) {
      gain(block + "pre_layer_norm", width);
      clipped(tower, block + "ffw_layer_1", tower.intermediate, width);
      clipped(tower, block + "ffw_layer_2", width, tower.intermediate);
      gain(block + "post_layer_norm", width, kBranchGain);
    }
    gain("norm_pre_attn", width);
    for (const std::string part : {"q_proj", "k_proj", "v_proj", "post"}) {
      clipped(tower, "self_attn." + part, width, width);
    }
    matrix("self_attn.relative_k_proj", width, width);
    add("self_attn.per_dim_scale", {tower.head()}, kWobble, kHeadGain);
    gain("norm_post_attn", width, kBranchGain);
    gain("lconv1d.pre_layer_norm", width);
    clipped(tower, "lconv1d.linear_start", 2 * width, width);
    matrix("lconv1d.depthwise_conv1d", width, kDepthwiseTaps, Role::small);
    gain("lconv1d.conv_norm", width, kBranchGain);
    clipped(tower, "lconv1d.linear_end", width, width);
    gain("norm_out", width);
  }

  void conformer(const Tower& tower) {
    enter("model.audio_tower.subsample_conv_projection.");
    matrix("layer0.conv", kChannels[0], kSquareTaps, Role::small);
    gain("layer0.norm", kChannels[0]);
    matrix("layer1.conv", kChannels[1], kChannels[0] * kSquareTaps, Role::small);
    gain("layer1.norm", kChannels[1]);
    matrix("input_proj_linear", tower.width, kMelBins / 4 * kChannels[1], Role::small);
    for (int layer = 0; layer < tower.layers; ++layer) {
      enter(std::string(kAudioGgufNames.layers), layer);
      conformer_layer(tower);
    }
    enter("model.audio_tower.");
    matrix("output_proj", kAudioOutput, tower.width);
    add("output_proj.bias", {kAudioOutput}, kWobble);
    projection("audio", kAudioOutput);
  }

  void patch_embedder() {
    constexpr int kValues = kPatchValues * kPooling * kPooling;
    const auto layer_norm = [&](const std::string& module, int width) {
      gain(module, width);
      add(module + ".bias", {width}, kWobble);
    };
    enter("model.vision_embedder.");
    layer_norm("patch_ln1", kValues);
    matrix("patch_dense", model_.hidden, kValues, Role::matrix);
    add("patch_dense.bias", {model_.hidden}, kWobble);
    layer_norm("patch_ln2", model_.hidden);
    add("pos_embedding", {kLargePatchPositions, 2, model_.hidden}, kBranchGain);
    layer_norm("pos_norm", model_.hidden);
    projection("vision", model_.hidden);
  }

  Architecture model_;
  std::string prefix_;
  int layer_ = -1;
  std::vector<Tensor> tensors_;
};

bool is_bound(const Tensor& tensor) {
  return tensor.name.ends_with("_min") || tensor.name.ends_with("_max");
}

Shape safetensors_shape(const Tensor& tensor, bool mlx) {
  const int64_t outputs = tensor.shape.front();
  const int64_t row = tensor.shape.back();
  if (tensor.mentions(".conv.")) {
    return mlx ? Shape{outputs, 3, 3, row / kSquareTaps} : Shape{outputs, row / kSquareTaps, 3, 3};
  }
  if (tensor.mentions("depthwise")) return mlx ? Shape{outputs, row, 1} : Shape{outputs, 1, row};
  return is_bound(tensor) ? Shape{} : tensor.shape;
}

Shape gguf_shape(const Tensor& tensor) {
  const Shape& shape = tensor.shape;
  if (tensor.mentions("patch_embedder.input_proj")) return {shape[0], kColors, kPatch, kPatch};
  if (tensor.mentions(".pos_embedding")) return {shape[1], shape[0], shape[2]};
  return tensor.mentions(".conv.") ? safetensors_shape(tensor, /*mlx=*/false) : shape;
}

std::string gguf_name(Tensor tensor, const Architecture& model) {
  if (is_bound(tensor)) tensor.name.insert(tensor.name.rfind('.'), ".linear");
  if (tensor.mentions("audio")) return stored_name(kAudioGgufNames, tensor);
  return stored_name(model.encoder_free ? kPatchEmbedderGgufNames : kVisionGgufNames, tensor);
}

gguf::Metadata describe_mmproj(const Architecture& model) {
  gguf::Metadata metadata;
  metadata.add("general.architecture", "clip");
  metadata.add("general.type", "mmproj");
  const auto describe = [&](const std::string& sense, const Tower& tower, int bare_width) {
    const std::string prefix = "clip." + sense + ".";
    metadata.add_flag("clip.has_" + sense + "_encoder", true);
    metadata.add(prefix + "projector_type",
                 fmt::format("gemma4{}{}", model.encoder_free ? "u" : "", sense.front()));
    metadata.add(prefix + "projection_dim", model.hidden);
    metadata.add(prefix + "embedding_length", model.encoder_free ? bare_width : tower.width);
    metadata.add(prefix + "feed_forward_length", tower.intermediate);
    metadata.add(prefix + "block_count", tower.layers);
    metadata.add(prefix + "attention.head_count", tower.heads);
    metadata.add(prefix + "attention.layer_norm_epsilon", model.epsilon);
  };
  describe("vision", model.vision, model.hidden);
  metadata.add("clip.vision.patch_size", kPatch);
  // llama.cpp requires these three, though Gemma 4 has no use for them.
  metadata.add("clip.vision.image_size", 224);
  metadata.add("clip.vision.image_mean", std::vector(kColors, 0.0F));
  metadata.add("clip.vision.image_std", std::vector(kColors, 1.0F));
  if (model.encoder_free || model.audio.layers > 0) {
    describe("audio", model.audio, kFrameSamples);
    metadata.add("clip.audio.num_mel_bins", kMelBins);
  }
  return metadata;
}

JsonObject tower_config(const char* model_type, const Tower& tower) {
  return JsonObject()
      .add_text("model_type", model_type)
      .add("hidden_size", tower.width)
      .add("num_hidden_layers", tower.layers)
      .add("num_attention_heads", tower.heads)
      .add("use_clipped_linears", tower.clipped);
}

}  // namespace

std::vector<Tensor> list_towers(const Architecture& model) {
  return Lister(model).list();
}

std::vector<Tensor> list_stored_towers(const Architecture& model, bool mlx) {
  std::vector<Tensor> tensors = list_towers(model);
  for (Tensor& tensor : tensors) {
    tensor.shape = safetensors_shape(tensor, mlx);
    if (mlx) tensor.name = replace_start({{"model.", ""}}, tensor.name);
  }
  return tensors;
}

void describe_towers(const Architecture& model, JsonObject& config) {
  for (int id = model.vocabulary - static_cast<int>(kGemma4Controls.size());
       const Control& control : kGemma4Controls) {
    if (!control.setting.empty()) config.add(control.setting, id);
    ++id;
  }
  if (model.encoder_free) {
    JsonObject vision;
    vision.add_text("model_type", "gemma4_unified_vision")
        .add("mm_embed_dim", model.hidden)
        .add("output_proj_dims", model.hidden);
    config.add("vision_config", vision.text())
        .add("audio_config", JsonObject().add_text("model_type", "gemma4_unified_audio").text());
    return;
  }
  JsonObject vision = tower_config("gemma4_vision", model.vision);
  vision.add("intermediate_size", model.vision.intermediate)
      .add("num_key_value_heads", model.vision.heads)
      .add("head_dim", model.vision.head())
      .add("standardize", model.vision.standardized);
  config.add("vision_config", vision.text());
  if (model.audio.layers > 0) {
    config.add("audio_config", tower_config("gemma4_audio", model.audio).text());
  }
}

FilePlan plan_mmproj(const Order& order) {
  std::vector<gguf::Item> items;
  for (const Tensor& tensor : list_towers(order.model)) {
    const Type type = tensor.role == Role::small ? Type::f32 : Type::bf16;
    items.push_back({gguf_name(tensor, order.model),
                     gguf_shape(tensor),
                     type,
                     {noise_for(tensor, type), tensor.elements() * block_bytes(type)}});
  }
  std::filesystem::path path = order.out;
  path.replace_filename("mmproj-" + path.filename().string());
  if (path.extension() != ".gguf") path += ".gguf";
  return gguf::plan_part(path, describe_mmproj(order.model), items);
}

}  // namespace quern::synth
