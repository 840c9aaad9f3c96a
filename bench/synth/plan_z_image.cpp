// Z-Image as a diffusers folder.
#include <cmath>
#include <utility>

#include "checkpoint/pipeline_folder.h"
#include "checkpoint/safetensors.h"
#include "synth/formats.h"
#include "synth/safetensors_file.h"
#include "synth/vocabulary.h"

namespace quern::synth {
namespace {

using safetensors::JsonObject;
using safetensors::Shape;

constexpr int kLatentChannels = 16;
constexpr int kPatch = 2 * 2 * kLatentChannels;
constexpr int kRefinerLayers = 2;
constexpr int kConditioning = 256;
constexpr int kTimeHidden = 1024;
constexpr std::array kVaeWidths{128, 256, 512, 512};
constexpr int kVaeLevels = kVaeWidths.size();
constexpr int kResnets = 2;  // in each level of the encoder; the decoder has one more

// Every matrix keeps its input's scale, so the gains decide the rest: scores spread by about 2, and
// the branches together add about as much to the stream as it began with.
constexpr float kHeadGain = 1.4F;
constexpr float kBranchGain = 0.25F;
constexpr float kSpread = 0.1F;     // of gains, as a share of them, and of biases
constexpr float kPixelGain = 0.6F;  // keeps most pixels within the range that is not clamped

class Lister {
 public:
  explicit Lister(Type type) : type_(type) {}

  void add(const std::string& name, Shape shape, float deviation, float mean = 0) {
    const Tensor tensor{.shape = std::move(shape), .deviation = deviation, .mean = mean};
    items.push_back(safetensors::floats(name, tensor, type_));
  }
  void gain(const std::string& module, int width, float mean = 1) {
    add(module + ".weight", {width}, kSpread * mean, mean);
  }
  void matrix(const std::string& module, const Shape& shape, float gain = 1) {
    const int64_t inputs = Tensor{.shape = shape}.elements() / shape[0];
    add(module + ".weight", shape, gain / std::sqrt(static_cast<float>(inputs)));
  }
  void biased(const std::string& module, const Shape& shape, float gain = 1) {
    matrix(module, shape, gain);
    add(module + ".bias", {shape[0]}, kSpread);
  }
  void group_norm(const std::string& module, int width) {
    gain(module, width);
    add(module + ".bias", {width}, kSpread);
  }

  std::vector<safetensors::Item> items;

 private:
  Type type_;
};

void list_block(Lister& list, const Tower& sizes, const std::string& block, bool modulated) {
  const int width = sizes.width;
  for (const char* part : {"to_q", "to_k", "to_v", "to_out.0"}) {
    list.matrix(block + "attention." + part, {width, width});
  }
  list.gain(block + "attention.norm_q", sizes.head(), kHeadGain);
  list.gain(block + "attention.norm_k", sizes.head(), kHeadGain);
  list.matrix(block + "feed_forward.w1", {sizes.intermediate, width});
  list.matrix(block + "feed_forward.w3", {sizes.intermediate, width});
  list.matrix(block + "feed_forward.w2", {width, sizes.intermediate});
  for (const char* branch : {"attention", "ffn"}) {
    list.gain(block + branch + "_norm1", width);
    list.gain(block + branch + "_norm2", width, kBranchGain);
  }
  if (modulated) list.biased(block + "adaLN_modulation.0", {4 * int64_t{width}, kConditioning});
}

void list_transformer(Lister& list, const Architecture& model) {
  const Tower& sizes = model.diffusion;
  list.biased("t_embedder.mlp.0", {kTimeHidden, kConditioning});
  list.biased("t_embedder.mlp.2", {kConditioning, kTimeHidden});
  list.biased("all_x_embedder.2-1", {sizes.width, kPatch});
  list.gain("cap_embedder.0", model.hidden);
  list.biased("cap_embedder.1", {sizes.width, model.hidden});
  for (const char* token : {"x_pad_token", "cap_pad_token"}) list.add(token, {1, sizes.width}, 1);
  for (int layer = 0; layer < kRefinerLayers; ++layer) {
    list_block(list, sizes, fmt::format("noise_refiner.{}.", layer), /*modulated=*/true);
    list_block(list, sizes, fmt::format("context_refiner.{}.", layer), /*modulated=*/false);
  }
  for (int layer = 0; layer < sizes.layers; ++layer) {
    list_block(list, sizes, fmt::format("layers.{}.", layer), /*modulated=*/true);
  }
  list.biased("all_final_layer.2-1.adaLN_modulation.1", {sizes.width, kConditioning});
  list.biased("all_final_layer.2-1.linear", {kPatch, sizes.width});
}

JsonObject transformer_config(const Architecture& model) {
  return JsonObject()
      .add_text("_class_name", "ZImageTransformer2DModel")
      .add("dim", model.diffusion.width)
      .add("n_heads", model.diffusion.heads)
      .add("n_kv_heads", model.diffusion.heads)
      .add("n_layers", model.diffusion.layers)
      .add("n_refiner_layers", kRefinerLayers)
      .add("in_channels", kLatentChannels)
      .add("cap_feat_dim", model.hidden)
      .add("all_patch_size", Shape{2})
      .add("all_f_patch_size", Shape{1})
      .add("axes_dims", Shape{32, 48, 48})
      .add("axes_lens", Shape{1536, 512, 512})
      .add("norm_eps", 1e-5)
      .add("qk_norm", true)
      .add("rope_theta", 256)
      .add("t_scale", 1000);
}

void list_resnets(Lister& list, const std::string& block, int count, int in, int out) {
  for (int index = 0; index < count; ++index, in = out) {
    const std::string resnet = fmt::format("{}resnets.{}.", block, index);
    list.group_norm(resnet + "norm1", in);
    list.biased(resnet + "conv1", {out, in, 3, 3});
    list.group_norm(resnet + "norm2", out);
    list.biased(resnet + "conv2", {out, out, 3, 3});
    if (in != out) list.biased(resnet + "conv_shortcut", {out, in, 1, 1});
  }
}

void list_middle(Lister& list, const std::string& block) {
  const int width = kVaeWidths.back();
  list_resnets(list, block, 2, width, width);
  list.group_norm(block + "attentions.0.group_norm", width);
  for (const char* part : {"to_q", "to_k", "to_v", "to_out.0"}) {
    list.biased(block + "attentions.0." + part, {width, width}, kHeadGain);
  }
}

void list_vae(Lister& list) {
  int width = kVaeWidths.front();
  const auto level = [&](const std::string& block, int resnets, int out, const char* resampler) {
    list_resnets(list, block, resnets, std::exchange(width, out), out);
    if (resampler != nullptr) list.biased(block + resampler, {out, out, 3, 3});
  };
  list.biased("encoder.conv_in", {width, 3, 3, 3});
  for (int index = 0; index < kVaeLevels; ++index) {
    level(fmt::format("encoder.down_blocks.{}.", index), kResnets, kVaeWidths[index],
          index + 1 < kVaeLevels ? "downsamplers.0.conv" : nullptr);
  }
  list_middle(list, "encoder.mid_block.");
  list.group_norm("encoder.conv_norm_out", width);
  list.biased("encoder.conv_out", {2 * int64_t{kLatentChannels}, width, 3, 3});

  list.biased("decoder.conv_in", {width, kLatentChannels, 3, 3});
  list_middle(list, "decoder.mid_block.");
  for (int index = 0; index < kVaeLevels; ++index) {
    level(fmt::format("decoder.up_blocks.{}.", index), kResnets + 1,
          kVaeWidths[kVaeLevels - 1 - index],
          index + 1 < kVaeLevels ? "upsamplers.0.conv" : nullptr);
  }
  list.group_norm("decoder.conv_norm_out", width);
  list.biased("decoder.conv_out", {3, width, 3, 3}, kPixelGain);
}

JsonObject vae_config() {
  return JsonObject()
      .add_text("_class_name", "AutoencoderKL")
      .add("block_out_channels", kVaeWidths)
      .add("down_block_types", std::vector<std::string>(kVaeLevels, "DownEncoderBlock2D"))
      .add("up_block_types", std::vector<std::string>(kVaeLevels, "UpDecoderBlock2D"))
      .add("layers_per_block", kResnets)
      .add("latent_channels", kLatentChannels)
      .add("norm_num_groups", 32)
      .add("sample_size", 1024)
      .add("scaling_factor", 0.3611)
      .add("shift_factor", 0.1159)
      .add("use_quant_conv", false)
      .add("use_post_quant_conv", false);
}

JsonObject pipeline_index() {
  using Class = std::array<std::string_view, 2>;
  return JsonObject()
      .add_text("_class_name", "ZImagePipeline")
      .add(kSchedulerFolder, Class{"diffusers", "FlowMatchEulerDiscreteScheduler"})
      .add(kTextEncoderFolder, Class{"transformers", "Qwen3Model"})
      .add(kTokenizerFolder, Class{"transformers", "Qwen2Tokenizer"})
      .add(kTransformerFolder, Class{"diffusers", "ZImageTransformer2DModel"})
      .add(kVaeFolder, Class{"diffusers", "AutoencoderKL"});
}

}  // namespace

std::vector<FilePlan> plan_z_image(const Order& order) {
  const auto part = [&](const char* folder, int parts) {
    return Order{order.model, order.out / folder, order.type, parts};
  };
  const Type type = safetensors::float_type(order.type);
  Lister transformer(type);
  list_transformer(transformer, order.model);
  Lister vae(type);
  list_vae(vae);

  const JsonObject scheduler =
      JsonObject().add_text("_class_name", "FlowMatchEulerDiscreteScheduler").add("shift", "3.0");
  std::vector<FilePlan> files{
      safetensors::plan_text(order.out / kPipelineIndex, pipeline_index()),
      safetensors::plan_text(order.out / kSchedulerFolder / kSchedulerConfig, scheduler)};
  add_byte_level_tokenizer(part(kTokenizerFolder, 1), files);
  for (const std::vector<FilePlan>& network :
       {plan_safetensors(part(kTextEncoderFolder, order.parts)),
        plan_folder(part(kTransformerFolder, order.parts), transformer_config(order.model),
                    transformer.items, kDiffusersStem),
        plan_folder(part(kVaeFolder, 1), vae_config(), vae.items, kDiffusersStem)}) {
    files.insert(files.end(), network.begin(), network.end());
  }
  return files;
}

}  // namespace quern::synth
