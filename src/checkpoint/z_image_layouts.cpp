#include "checkpoint/z_image_layouts.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/bare_tensors.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/lora.h"
#include "checkpoint/renaming.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

constexpr std::string_view kLandmark = "cap_pad_token";
constexpr std::string_view kControlNetLandmark = "control_all_x_embedder.2-1.weight";
constexpr std::string_view kOmniLandmark = "siglip_pad_token";
constexpr int kPublishedHead = 128;
constexpr int kPatchPixels = 4;

const Renaming::Rules kSingleFileRoots{{"x_embedder.", "all_x_embedder.2-1."},
                                       {"final_layer.", "all_final_layer.2-1."}};
const Renaming::Rules kSingleFileAttention{{".attention.out.", ".attention.to_out.0."},
                                           {".attention.q_norm.", ".attention.norm_q."},
                                           {".attention.k_norm.", ".attention.norm_k."}};

void refuse_add_ons(const Checkpoint& file) {
  if (prefix_before(file, kControlNetLandmark)) {
    fail(Fault::unsupported, "{} is a Z-Image ControlNet, which is not supported; name the model",
         file.path.string());
  }
  if (file.config.has("siglip_feat_dim") || prefix_before(file, kOmniLandmark)) {
    fail(Fault::unsupported, "{} is Z-Image Omni, which is not supported; use Z-Image or its Turbo",
         file.path.string());
  }
}

void add_thirds(Checkpoint& transformer, const std::string& block, const Weight& fused) {
  if (fused.rows % 3 != 0) {
    fail(Fault::bad_input, "{}: tensor {} has {} rows; expected as many each for Q, K and V",
         transformer.path.string(), printable(fused.name), fused.rows);
  }
  const int64_t rows = fused.rows / 3;
  for (int64_t first = 0; const char part : {'q', 'k', 'v'}) {
    add_tensor(transformer, fmt::format("{}to_{}.weight", block, part),
               slice_rows(fused, std::exchange(first, first + rows), rows));
  }
}

void use_diffusers_names(Checkpoint& transformer) {
  constexpr std::string_view kFused = "qkv.weight";
  for (const auto& [stored, weight] : std::exchange(transformer.tensors, {})) {
    const std::string name =
        replace_within(kSingleFileAttention, replace_start(kSingleFileRoots, stored));
    if (name.ends_with(kFused)) {
      add_thirds(transformer, name.substr(0, name.size() - kFused.size()), weight);
    } else if (name != "norm_final.weight") {  // which no implementation uses
      add_tensor(transformer, name, weight);
    }
  }
}

// Sizes follow from shapes. The rest is as published for both variants.
void infer_config(Checkpoint& transformer) {
  const Weight& caption = stored_tensor(transformer, "cap_embedder.1.weight");
  const int64_t head = stored_tensor(transformer, "layers.0.attention.norm_q.weight").columns;
  if (head != kPublishedHead) {
    fail(Fault::unsupported, "{} has heads of {}; without a config.json they must be of {}",
         transformer.path.string(), head, kPublishedHead);
  }
  Config& config = transformer.config;
  config.set("dim", caption.rows);
  config.set("cap_feat_dim", caption.columns);
  config.set("n_heads", caption.rows / head);
  config.set("n_kv_heads", caption.rows / head);
  config.set("n_layers", count_modules(transformer, "layers"));
  config.set("n_refiner_layers", count_modules(transformer, "noise_refiner"));
  config.set("in_channels",
             stored_tensor(transformer, "all_x_embedder.2-1.weight").columns / kPatchPixels);
  config.set("all_patch_size", std::vector<int64_t>{2});
  config.set("all_f_patch_size", std::vector<int64_t>{1});
  config.set("axes_dims", std::vector<int64_t>{32, 48, 48});
  config.set("axes_lens", std::vector<int64_t>{1536, 512, 512});
  config.set("norm_eps", 1e-5);
  config.set("qk_norm", true);
  config.set("rope_theta", 256.0);
  config.set("t_scale", 1000.0);
}

Weight with_zeros(const Weight& weight, int64_t rows, int64_t columns) {
  std::vector<float> values(rows * columns);
  for (int64_t row = 0; row < weight.rows; ++row) {
    unpack_row(weight, 0, row, std::span(values).subspan(row * columns));
  }
  const Weight padded = float_weight(weight.name, rows, std::move(values));
  return weight.encoding.type == Type::bf16 ? converted(padded, Type::bf16) : padded;
}

// The width is 8/3 of the model's, rounded down. Kernels want whole blocks, as the published has.
void align_feed_forward(Checkpoint& transformer) {
  const int64_t model = transformer.config.count("dim");
  const int64_t width = stored_tensor(transformer, "layers.0.feed_forward.w2.weight").columns;
  const int64_t aligned = round_up<int64_t>(width, kRun);
  transformer.config.set("intermediate_size", aligned);
  if (aligned == width) return;
  for (auto& [name, weight] : transformer.tensors) {
    if (name.ends_with(".w2.weight")) {
      weight = with_zeros(transformer.tensor(name, {model, width}), model, aligned);
    } else if (name.ends_with(".w1.weight") || name.ends_with(".w3.weight")) {
      weight = with_zeros(transformer.tensor(name, {width, model}), aligned, model);
    }
  }
}

// Q and K change alike, so their scores do not.
void split_rotary_pairs(Checkpoint& transformer) {
  const Config& config = transformer.config;
  const int model = config.count("dim");
  const int heads = config.count("n_heads");
  if (model % (2 * int64_t{heads}) != 0) {
    fail(Fault::bad_input, "{}: dim {} does not make {} heads of an even size", config.source(),
         model, heads);
  }
  const int head = model / heads;
  for (auto& [name, weight] : transformer.tensors) {
    if (name.ends_with(".to_q.weight") || name.ends_with(".to_k.weight")) {
      transformer.tensor(name, {model, model});
      weight.paired_head = head;
    } else if (name.ends_with(".norm_q.weight") || name.ends_with(".norm_k.weight")) {
      weight = unpaired_vector(transformer.tensor(name, {head}), head);
    }
  }
}

// The constants are those of every Qwen3.
void infer_qwen3_config(Checkpoint& encoder) {
  const auto tensor = [&](std::string_view name) -> const Weight& {
    return stored_tensor(encoder, fmt::format("model.{}.weight", name));
  };
  const int64_t head = tensor("layers.0.self_attn.q_norm").columns;
  Config& config = encoder.config;
  const bool gemma = encoder.has("model.layers.0.pre_feedforward_layernorm.weight");
  config.set("model_type", std::string(gemma ? "gemma" : "qwen3"));
  config.set("vocab_size", tensor("embed_tokens").rows);
  config.set("hidden_size", tensor("embed_tokens").columns);
  config.set("intermediate_size", tensor("layers.0.mlp.up_proj").rows);
  config.set("head_dim", head);
  config.set("num_attention_heads", tensor("layers.0.self_attn.q_proj").rows / head);
  config.set("num_key_value_heads", tensor("layers.0.self_attn.k_proj").rows / head);
  config.set("num_hidden_layers", count_modules(encoder, "model.layers"));
  config.set("max_position_embeddings", 40960);
  config.set("rms_norm_eps", 1e-6);
  config.set("rope_theta", 1e6);
  config.set("tie_word_embeddings", true);
}

Checkpoint open_bare_qwen3(const std::filesystem::path& path) {
  Checkpoint encoder =
      network_with(open_bare_tensors(path), kTextEncoderLandmark, "a Qwen3 text encoder");
  for (const auto& [name, weight] : std::exchange(encoder.tensors, {})) {
    add_tensor(encoder, "model." + name, weight);
  }
  infer_qwen3_config(encoder);
  return encoder;
}

}  // namespace

bool is_z_image(const Checkpoint& file) {
  return prefix_before(file, kLandmark) || prefix_before(file, kControlNetLandmark);
}

Checkpoint present_transformer(const Checkpoint& file, const std::vector<Lora>& loras) {
  refuse_add_ons(file);
  Checkpoint transformer = network_with(file, kLandmark, "a Z-Image transformer");
  use_diffusers_names(transformer);
  if (transformer.config.keys().empty()) infer_config(transformer);
  for (const Lora& lora : loras) merge_lora(transformer, lora);
  align_feed_forward(transformer);
  split_rotary_pairs(transformer);
  return transformer;
}

Checkpoint open_text_encoder(const std::filesystem::path& path) {
  const Container container = find_container(path);
  const bool bare = container.kind == Container::Kind::safetensors && !has_own_config(path);
  Checkpoint encoder = bare ? open_bare_qwen3(path) : open_checkpoint(path);
  if (const std::string family = encoder.config.text("model_type", ""); family != "qwen3") {
    fail(Fault::unsupported, "{} is a model of type {}; Z-Image's text encoder is Qwen3",
         path.string(), printable(family));
  }
  return encoder;
}

}  // namespace quern
