#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "synth/formats.h"
#include "synth/gguf_file.h"
#include "synth/towers.h"
#include "synth/vocabulary.h"

namespace quern::synth {
namespace {

using gguf::Item;
using gguf::Metadata;
using gguf::parse_type;

void describe_gemma(const Architecture& model, const auto& add) {
  std::vector<bool> sliding;
  std::vector<int> kv_heads;
  for (int layer = 0; layer < model.layers; ++layer) {
    sliding.push_back(!model.is_global(layer));
    kv_heads.push_back(sliding.back() ? model.kv_heads : model.global_kv_heads);
  }
  add("attention.head_count_kv", kv_heads);
  add("attention.sliding_window_pattern", sliding);
  add("attention.sliding_window", model.window);
  add("attention.shared_kv_layers", model.shared_layers());
  for (const char* key :
       {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    add(key, kGlobalHead);
    add(fmt::format("{}_swa", key), model.head);
  }
  add("rope.freq_base", kGlobalRopeBase);
  add("rope.freq_base_swa", model.rope_base);
  add("embedding_length_per_layer_input", model.per_layer_width);
  add("final_logit_softcapping", kLogitCap);
  if (model.experts > 0) add("expert_feed_forward_length", model.expert_width);
}

Metadata describe(const Architecture& model) {
  constexpr std::array<std::string_view, 4> kNames{"gpt-oss", "llama", "qwen3", "gemma4"};
  const std::string_view name = kNames[static_cast<size_t>(model.family)];
  Metadata metadata;
  metadata.add("general.architecture", name);
  const auto add = [&](std::string_view key, const auto& value) {
    metadata.add(fmt::format("{}.{}", name, key), value);
  };
  add("block_count", model.layers);
  add("context_length", model.context);
  add("embedding_length", model.hidden);
  add("feed_forward_length", model.intermediate);
  add("vocab_size", model.vocabulary);
  add("attention.head_count", model.heads);
  add("attention.layer_norm_rms_epsilon", model.epsilon);
  if (model.experts > 0) {
    add("expert_count", model.experts);
    add("expert_used_count", model.active_experts());
  }
  describe_vocabulary(model, metadata);
  if (model.family == Family::gemma4) {
    describe_gemma(model, add);
    return metadata;
  }
  add("attention.head_count_kv", model.kv_heads);
  add("attention.key_length", model.head);
  add("attention.value_length", model.head);
  add("rope.freq_base", model.rope_base);
  if (model.family == Family::gpt_oss) {
    add("expert_feed_forward_length", model.intermediate);
    add("attention.sliding_window", kWindow);
    add("rope.scaling.type", "yarn");
    add("rope.scaling.factor", float{kYarnFactor});
    add("rope.scaling.original_context_length", kYarnContext);
  }
  return metadata;
}

// The mix spends six bits on the head, and on V and the down projection of half the layers.
Type q4_k_m_type(const Tensor& tensor, const Architecture& model) {
  const int edge = model.layers / 8;
  const bool sensitive_layer =
      tensor.layer < edge || tensor.layer >= 7 * model.layers / 8 || (tensor.layer - edge) % 3 == 2;
  const bool head = tensor.mentions(model.tied ? "embed_tokens" : "lm_head");
  const bool sensitive = tensor.mentions("v_proj") || tensor.mentions("down_proj");
  return head || (sensitive && sensitive_layer) ? Type::q6_k : Type::q4_k;
}

// What llama.cpp uses for rows that are not whole superblocks.
Type with_small_blocks(Type type) {
  switch (type) {
    case Type::q4_k: return Type::q5_0;
    case Type::q5_k: return Type::q5_1;
    case Type::q6_k: return Type::q8_0;
    case Type::iq4_xs: return Type::iq4_nl;
    default: return Type::q4_0;
  }
}

Type type_of(const Tensor& tensor, const Order& order) {
  if (tensor.role == Role::experts) return Type::mxfp4_gguf;
  if (tensor.role != Role::matrix) return Type::f32;
  if (tensor.mentions("per_layer_model_projection")) return Type::bf16;  // never quantized
  const Type type =
      order.type == "Q4_K_M" ? q4_k_m_type(tensor, order.model) : parse_type(order.type);
  return tensor.shape.back() % block_size({.type = type}) == 0 ? type : with_small_blocks(type);
}

Item llama_frequency_divisors(const Architecture& model) {
  std::string bytes;
  for (int pair = 0; pair < model.head / 2; ++pair) {
    const double frequency = std::pow(model.rope_base, -2.0 * pair / model.head);
    const double turns = kLlamaContext * frequency / (2 * std::numbers::pi);
    const double kept =
        std::clamp((turns - kLlamaLowTurns) / (kLlamaHighTurns - kLlamaLowTurns), 0.0, 1.0);
    bytes += bytes_of(static_cast<float>(1 / (kept + (1 - kept) / kLlamaFactor)));
  }
  return {"rope_freqs.weight", {model.head / 2}, Type::f32, {bytes, std::ssize(bytes)}};
}

Item gemma_frequency_divisors() {
  constexpr int kPairs = kGlobalHead / 2;
  constexpr int kTurning = static_cast<int>(kPairs * kGlobalTurningShare);
  std::string bytes;
  for (int pair = 0; pair < kPairs; ++pair) bytes += bytes_of(pair < kTurning ? 1.0F : 1e30F);
  return {"rope_freqs.weight", {kPairs}, Type::f32, {bytes, std::ssize(bytes)}};
}

std::vector<Item> list_items(const Order& order) {
  const bool gemma = order.model.family == Family::gemma4;
  std::vector<Item> items;
  for (const Tensor& tensor : list_tensors(order.model, {})) {
    std::string name = stored_name(gemma ? kGemma4GgufNames : kGgufNames, tensor);
    if ((gemma || order.model.family == Family::gpt_oss) && tensor.mentions("post_attention")) {
      name = fmt::format("blk.{}.post_attention_norm.weight", tensor.layer);
    }
    const Type type = type_of(tensor, order);
    const int64_t bytes = row_size({.type = type}, tensor.elements()).codes;
    items.push_back({name, tensor.shape, type, {noise_for(tensor, type), bytes}});
  }
  if (order.model.family == Family::llama) items.push_back(llama_frequency_divisors(order.model));
  if (gemma) items.push_back(gemma_frequency_divisors());
  return items;
}

std::vector<FilePlan> plan_parts(const Order& order) {
  const std::vector<Item> items = list_items(order);
  if (order.parts == 1) return {plan_part(order.out, describe(order.model), items)};
  std::filesystem::path stem = order.out;
  if (stem.extension() == ".gguf") stem.replace_extension();
  std::vector<FilePlan> files;
  for (const std::span<const Item> run : split_evenly(items, order.parts)) {
    Metadata metadata = files.empty() ? describe(order.model) : Metadata();
    metadata.add("split.no", static_cast<uint16_t>(files.size()));
    metadata.add("split.count", static_cast<uint16_t>(order.parts));
    metadata.add_signed("split.tensors.count", static_cast<int>(items.size()));
    const std::string path =
        fmt::format("{}-{:05}-of-{:05}.gguf", stem.string(), files.size() + 1, order.parts);
    files.push_back(plan_part(path, metadata, run));
  }
  return files;
}

}  // namespace

std::vector<FilePlan> plan_gguf(const Order& order) {
  std::vector<FilePlan> files = plan_parts(order);
  if (order.model.family == Family::gemma4) files.push_back(plan_mmproj(order));
  return files;
}

}  // namespace quern::synth
