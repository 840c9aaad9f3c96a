// The three containers that are made of safetensors files and a config.json.
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "checkpoint/gpt_oss_layouts.h"
#include "synth/formats.h"
#include "synth/safetensors_file.h"
#include "synth/towers.h"
#include "synth/vocabulary.h"

namespace quern::synth {
namespace {

using safetensors::float_type;
using safetensors::floats;
using safetensors::Item;
using safetensors::JsonObject;
using safetensors::Shape;

constexpr int kAffineGroup = 64;

Shape with_last(Shape shape, int64_t extent) {
  shape.back() = extent;
  return shape;
}

Item code_words(std::string name, const Tensor& tensor, int bits) {
  return {std::move(name),
          "U32",
          with_last(tensor.shape, tensor.shape.back() * bits / 32),
          {Noise{.kind = Noise::Kind::codes}, tensor.elements() * bits / 8}};
}

Item exponents(std::string name, const Tensor& tensor) {
  const Noise noise{.kind = Noise::Kind::exponents, .deviation = tensor.deviation};
  return {std::move(name),
          "U8",
          with_last(tensor.shape, tensor.shape.back() / kRun),
          {noise, tensor.elements() / kRun}};
}

void add_blocks(std::vector<Item>& items, const std::string& stem, const Tensor& tensor) {
  const Item scales = exponents(stem + "scales", tensor);
  Item blocks{stem + "blocks", "U8", scales.shape, code_words("", tensor, 4).piece};
  blocks.shape.push_back(kRun / 2);
  items.insert(items.end(), {blocks, scales});
}

void add_affine(std::vector<Item>& items, const std::string& stem, const Tensor& tensor, int bits) {
  const auto levels = static_cast<float>(1 << bits);
  const float scale = from_bf16(to_bf16(tensor.deviation / std::sqrt((levels * levels - 1) / 12)));
  const auto constant = [&](const char* suffix, float value) {
    return Item{stem + suffix,
                "BF16",
                with_last(tensor.shape, tensor.shape.back() / kAffineGroup),
                {Noise{.mean = value}, tensor.elements() / kAffineGroup * 2}};
  };
  items.insert(items.end(), {code_words(stem + "weight", tensor, bits), constant("scales", scale),
                             constant("biases", -scale * (levels - 1) / 2)});
}

JsonObject common_config(const Architecture& model) {
  JsonObject config = safetensors::shape_config(model);
  if (model.family != Family::gemma4) config.add("rope_theta", model.rope_base);
  if (model.family == Family::gpt_oss) {
    config.add("sliding_window", kWindow).add("swiglu_limit", kSwigluLimit);
  }
  return config;
}

JsonObject gemma_config(const Architecture& model, JsonObject text) {
  std::vector<std::string> types(model.layers);
  for (int layer = 0; layer < model.layers; ++layer) {
    types[layer] = model.is_global(layer) ? "full_attention" : "sliding_attention";
  }
  const auto rope = [](const char* type, float base, float share) {
    return JsonObject()
        .add_text("rope_type", type)
        .add("rope_theta", base)
        .add("partial_rotary_factor", share)
        .text();
  };
  JsonObject ropes;
  ropes.add("sliding_attention", rope("default", model.rope_base, 1))
      .add("full_attention", rope("proportional", kGlobalRopeBase, kGlobalTurningShare));
  const std::string type = model.encoder_free ? "gemma4_unified" : "gemma4";
  if (model.per_layer_width == 0) text.add_text("use_bidirectional_attention", "vision");
  text.add_text("model_type", type + "_text")
      .add("layer_types", types)
      .add("rope_parameters", ropes.text())
      .add("sliding_window", model.window)
      .add("global_head_dim", kGlobalHead)
      .add("num_global_key_value_heads", model.global_kv_heads)
      .add("attention_k_eq_v", model.keys_are_values)
      .add("num_kv_shared_layers", model.shared_layers())
      .add("use_double_wide_mlp", false)
      .add("hidden_size_per_layer_input", model.per_layer_width)
      .add("vocab_size_per_layer_input", model.vocabulary)
      .add("final_logit_softcapping", fmt::format("{:.1f}", kLogitCap))
      .add("enable_moe_block", model.experts > 0);
  if (model.experts > 0) {
    text.add("num_experts", model.experts)
        .add("top_k_experts", model.active_experts())
        .add("moe_intermediate_size", model.expert_width);
  }
  // mlx-lm reads the vocabulary's size from the top level.
  JsonObject config;
  config.add_text("model_type", type)
      .add("vocab_size", model.vocabulary)
      .add("text_config", text.text());
  describe_towers(model, config);
  return config;
}

JsonObject hugging_face_config(const Architecture& model) {
  JsonObject config = common_config(model);
  config.add("max_position_embeddings", model.context)
      .add("rms_norm_eps", model.epsilon)
      .add("tie_word_embeddings", model.tied);
  JsonObject scaling;
  switch (model.family) {
    case Family::gpt_oss:
      scaling.add_text("rope_type", "yarn")
          .add("factor", kYarnFactor)
          .add("original_max_position_embeddings", kYarnContext)
          .add("beta_fast", kYarnBetaFast)
          .add("beta_slow", kYarnBetaSlow)
          .add("truncate", false);
      return config.add_text("model_type", "gpt_oss")
          .add("num_local_experts", model.experts)
          .add("num_experts_per_tok", kActiveExperts)
          .add("rope_scaling", scaling.text());
    case Family::llama:
      scaling.add_text("rope_type", "llama3")
          .add("factor", kLlamaFactor)
          .add("original_max_position_embeddings", kLlamaContext)
          .add("low_freq_factor", kLlamaLowTurns)
          .add("high_freq_factor", kLlamaHighTurns);
      return config.add_text("model_type", "llama").add("rope_scaling", scaling.text());
    case Family::gemma4: return gemma_config(model, config);
    default: break;
  }
  return config.add_text("model_type", "qwen3");
}

// "model.layers.0.mlp.experts.down_proj"
std::string module_of(const Tensor& tensor) {
  return tensor.name.substr(0, tensor.name.rfind('.'));
}

// Gemma 4's formats differ in what they call the decoder, its experts and its towers.
std::vector<Tensor> list_stored(const Architecture& model, bool mlx) {
  std::vector<Tensor> tensors = list_tensors(model, {.gate_up = !mlx});
  if (model.family != Family::gemma4) return tensors;
  for (Tensor& tensor : tensors) {
    const auto rename = [&](std::string_view from, std::string_view to) {
      if (tensor.mentions(from)) tensor.name.replace(tensor.name.find(from), from.size(), to);
    };
    rename("model.", mlx ? "language_model.model." : "model.language_model.");
    if (mlx) rename(".experts.", ".experts.switch_glu.");
  }
  for (Tensor& tensor : list_stored_towers(model, mlx)) tensors.push_back(std::move(tensor));
  return tensors;
}

std::vector<FilePlan> plan_model_folder(const Order& order, const JsonObject& config,
                                        const std::vector<Item>& items) {
  std::vector<FilePlan> files = plan_folder(order, config, items);
  if (order.model.family == Family::gemma4) add_tokenizer_files(order, files);
  return files;
}

std::string mlx_settings(int bits, int group, std::string_view mode, JsonObject more = {}) {
  return more.add("bits", bits).add("group_size", group).add_text("mode", mode).text();
}

// 0 for floats.
int mlx_bits(const std::string& type) {
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    if (type == fmt::format("{}bit", bits)) return bits;
  }
  if (type == "BF16") return 0;
  fail(Fault::usage, "MLX has no type {}; try 2bit to 6bit, 8bit or BF16", type);
}

}  // namespace

std::vector<FilePlan> plan_safetensors(const Order& order) {
  const Type type = float_type(order.type);
  std::vector<Item> items;
  for (const Tensor& tensor : list_stored(order.model, /*mlx=*/false)) {
    if (tensor.role == Role::experts) {
      add_blocks(items, module_of(tensor) + "_", tensor);
    } else if (tensor.mentions(".experts.")) {
      items.push_back(
          floats(module_of(tensor) + (tensor.mentions(".bias") ? "_bias" : ""), tensor, type));
    } else {
      items.push_back(floats(tensor.name, tensor, type));
    }
  }
  JsonObject config = hugging_face_config(order.model);
  if (order.model.family == Family::gpt_oss) {
    config.add("quantization_config", JsonObject().add_text("quant_method", "mxfp4").text());
  }
  return plan_model_folder(order, config, items);
}

std::vector<FilePlan> plan_original(const Order& order) {
  if (order.model.family != Family::gpt_oss) {
    fail(Fault::usage, "the original format holds gpt-oss alone");
  }
  std::vector<Item> items;
  for (const Tensor& tensor : list_tensors(order.model, {.qkv = true, .gate_up = true})) {
    const std::string name = stored_name(kOriginalNames, tensor);
    if (tensor.role == Role::experts) {
      add_blocks(items, name + ".", tensor);
    } else {
      items.push_back(floats(name, tensor, float_type(order.type)));
    }
  }
  JsonObject config = common_config(order.model);
  config.add("num_experts", order.model.experts)
      .add("experts_per_token", kActiveExperts)
      .add("initial_context_length", kYarnContext)
      .add("rope_scaling_factor", kYarnFactor)
      .add("rope_ntk_beta", kYarnBetaFast)
      .add("rope_ntk_alpha", kYarnBetaSlow);
  return plan_model_folder(order, config, items);
}

std::vector<FilePlan> plan_mlx(const Order& order) {
  const int bits = mlx_bits(order.type);
  const bool mxfp4 = order.model.family == Family::gpt_oss;
  std::vector<Item> items;
  JsonObject overrides;
  for (const Tensor& tensor : list_stored(order.model, /*mlx=*/true)) {
    const std::string module = module_of(tensor);
    if (tensor.role == Role::experts) {
      items.insert(items.end(),
                   {code_words(tensor.name, tensor, 4), exponents(module + ".scales", tensor)});
    } else if (tensor.role == Role::matrix && bits != 0) {
      add_affine(items, module + ".", tensor, bits);
      if (mxfp4) overrides.add(module, mlx_settings(bits, kAffineGroup, "affine"));
    } else if (tensor.mentions("router.proj") && bits != 0) {
      add_affine(items, module + ".", tensor, 8);
      overrides.add(module, mlx_settings(8, kAffineGroup, "affine"));
    } else {
      items.push_back(floats(tensor.name, tensor, Type::bf16));
    }
  }
  JsonObject config = hugging_face_config(order.model);
  if (mxfp4 || bits != 0) {
    config.add("quantization", mxfp4 ? mlx_settings(4, kRun, "mxfp4", overrides)
                                     : mlx_settings(bits, kAffineGroup, "affine", overrides));
  }
  return plan_model_folder(order, config, items);
}

}  // namespace quern::synth
