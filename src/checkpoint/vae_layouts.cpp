#include "checkpoint/vae_layouts.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/bare_tensors.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

const Renaming::Rules kSingleFileParts{
    {".mid.block_1.", ".mid_block.resnets.0."},
    {".mid.block_2.", ".mid_block.resnets.1."},
    {".mid.attn_1.norm.", ".mid_block.attentions.0.group_norm."},
    {".mid.attn_1.proj_out.", ".mid_block.attentions.0.to_out.0."},
    {".mid.attn_1.", ".mid_block.attentions.0.to_"},
    {".down.", ".down_blocks."},
    {".block.", ".resnets."},
    {".upsample.", ".upsamplers.0."},
    {".downsample.", ".downsamplers.0."},
    {".nin_shortcut.", ".conv_shortcut."},
    {".norm_out.", ".conv_norm_out."}};

// Single files number the decoder's levels from the picture's end.
std::string diffusers_name(std::string_view stored, int levels) {
  std::string name = replace_within(kSingleFileParts, stored);
  for (int level = 0; level < levels; ++level) {
    const std::string start = fmt::format("decoder.up.{}.", level);
    if (!name.starts_with(start)) continue;
    return fmt::format("decoder.up_blocks.{}.{}", levels - 1 - level, name.substr(start.size()));
  }
  return name;
}

// [out, in, taps] becomes [out, taps * in].
Weight channels_last(const Checkpoint& vae, const Weight& weight) {
  if (weight.matrices == 1) return weight;
  if (!is_float(weight.encoding.type)) {
    fail(Fault::unsupported, "{}: tensor {} is {}; use a VAE in BF16, F16 or F32",
         vae.path.string(), printable(weight.name), to_string(weight.encoding));
  }
  return weight.columns == 1 ? flattened(weight) : interleaved(flattened(weight), weight.rows);
}

// Sizes follow from shapes. The rest is as published for FLUX.1.
void infer_config(Checkpoint& vae) {
  constexpr int kTaps = 9;
  const int levels = count_modules(vae, "decoder.up_blocks");
  std::vector<int64_t> widths;
  for (int level = levels - 1; level >= 0; --level) {
    const std::string name = fmt::format("decoder.up_blocks.{}.resnets.0.conv1.weight", level);
    widths.push_back(stored_tensor(vae, name).rows);
  }
  const int64_t colors = stored_tensor(vae, "decoder.conv_out.weight").rows;
  Config& config = vae.config;
  config.set("block_out_channels", widths);
  config.set("down_block_types", std::vector<std::string>(levels, "DownEncoderBlock2D"));
  config.set("up_block_types", std::vector<std::string>(levels, "UpDecoderBlock2D"));
  config.set("layers_per_block", count_modules(vae, "decoder.up_blocks.0.resnets") - 1);
  config.set("latent_channels", stored_tensor(vae, kVaeLandmark).columns / kTaps);
  config.set("in_channels", colors);
  config.set("out_channels", colors);
  config.set("mid_block_add_attention", count_modules(vae, "decoder.mid_block.attentions") > 0);
  config.set("use_quant_conv", vae.has("quant_conv.weight"));
  config.set("use_post_quant_conv", vae.has("post_quant_conv.weight"));
  config.set("act_fn", std::string("silu"));
  config.set("norm_num_groups", 32);
  config.set("sample_size", 1024);
  config.set("scaling_factor", 0.3611);
  config.set("shift_factor", 0.1159);
}

}  // namespace

Checkpoint present_vae(const Checkpoint& file) {
  Checkpoint vae = network_with(file, kVaeLandmark, "a VAE");
  const int levels = count_modules(vae, "decoder.up");
  for (const auto& [name, weight] : std::exchange(vae.tensors, {})) {
    add_tensor(vae, diffusers_name(name, levels), channels_last(vae, weight));
  }
  if (vae.config.keys().empty()) infer_config(vae);
  return vae;
}

}  // namespace quern
