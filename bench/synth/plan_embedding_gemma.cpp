// Both generations of EmbeddingGemma, as sentence-transformers folders and as GGUF.
#include <array>
#include <iterator>

#include "checkpoint/encoder_layouts.h"
#include "synth/formats.h"
#include "synth/gguf_file.h"
#include "synth/safetensors_file.h"
#include "synth/vocabulary.h"

namespace quern::synth {
namespace {

using safetensors::JsonObject;

constexpr int kDimensions = 768;
constexpr int kDenseWidth = 3072;
constexpr float kDeviation = 0.02F;
constexpr float kBranchGain = 0.3F;
constexpr float kUnscaledHeadGain = 0.33F;  // the second generation does not scale its scores

bool is_second(const Architecture& model) {
  return model.family == Family::embedding_gemma2;
}

int head_size(const Architecture& model, bool global) {
  return global && is_second(model) ? kGlobalHead : model.head;
}

std::vector<Tensor> list_transformer(const Architecture& model) {
  std::vector<Tensor> tensors;
  int layer = -1;
  const auto add = [&](std::string_view name, Role role, std::vector<int64_t> shape, float mean) {
    const std::string prefix = layer < 0 ? "model." : fmt::format("model.layers.{}.", layer);
    tensors.push_back(
        {prefix + std::string(name), role, std::move(shape), kDeviation, layer, mean});
  };
  const auto matrix = [&](const std::string& module, int64_t outputs, int64_t inputs) {
    add(module + ".weight", Role::matrix, {outputs, inputs}, 0);
  };
  const auto gain = [&](const std::string& module, int64_t width, float mean = 1) {
    add(module + ".weight", Role::small, {width}, mean);
  };
  const int64_t own = model.per_layer_width;
  matrix("embed_tokens", model.vocabulary, model.hidden);
  gain("norm", model.hidden);
  if (is_second(model)) {
    matrix("ple.per_layer_model_projection", model.layers * own, model.hidden);
    gain("ple.per_layer_projection_norm", own);
    matrix("embedding_projection", kDimensions, model.hidden);
  }
  for (layer = 0; layer < model.layers; ++layer) {
    const bool global = model.is_global(layer);
    const int64_t head = head_size(model, global);
    const int64_t keys = head * (global ? model.global_kv_heads : model.kv_heads);
    gain("input_layernorm", model.hidden);
    matrix("self_attn.q_proj", head * model.heads, model.hidden);
    matrix("self_attn.k_proj", keys, model.hidden);
    matrix("self_attn.v_proj", keys, model.hidden);
    gain("self_attn.q_norm", head, is_second(model) ? kUnscaledHeadGain : 1);
    gain("self_attn.k_norm", head, is_second(model) ? kUnscaledHeadGain : 1);
    matrix("self_attn.o_proj", model.hidden, head * model.heads);
    gain("post_attention_layernorm", model.hidden, kBranchGain);
    gain("pre_feedforward_layernorm", model.hidden);
    matrix("mlp.gate_proj", model.intermediate, model.hidden);
    matrix("mlp.up_proj", model.intermediate, model.hidden);
    matrix("mlp.down_proj", model.hidden, model.intermediate);
    gain("post_feedforward_layernorm", model.hidden, kBranchGain);
    if (!is_second(model)) continue;
    matrix("ple_block.per_layer_input_gate", own, model.hidden);
    matrix("ple_block.per_layer_projection", model.hidden, own);
    gain("ple_block.post_per_layer_input_norm", model.hidden, kBranchGain);
    add("layer_scalar", Role::small, {1}, 1);
  }
  return tensors;
}

// By their names in GGUF.
std::vector<Tensor> list_dense_heads(const Architecture& model) {
  if (is_second(model)) return {};
  return {{"dense_2.weight", Role::matrix, {kDenseWidth, model.hidden}, kDeviation},
          {"dense_3.weight", Role::matrix, {kDimensions, kDenseWidth}, kDeviation}};
}

gguf::Metadata describe(const Architecture& model) {
  const std::string name = is_second(model) ? "gemma-embedding2" : "gemma-embedding";
  gguf::Metadata metadata;
  metadata.add("general.architecture", name);
  describe_vocabulary(model, metadata);
  const auto add = [&](const char* key, const auto& value) {
    metadata.add(fmt::format("{}.{}", name, key), value);
  };
  add("block_count", model.layers);
  add("context_length", model.context);
  add("embedding_length", model.hidden);
  add("feed_forward_length", model.intermediate);
  add("pooling_type", 1);
  add("rope.freq_base", kGlobalRopeBase);
  add("rope.freq_base_swa", model.rope_base);
  add("attention.head_count", model.heads);
  add("attention.key_length", head_size(model, true));
  add("attention.value_length", head_size(model, true));
  add("attention.layer_norm_rms_epsilon", model.epsilon);
  add("attention.sliding_window", model.window);
  if (!is_second(model)) {
    add("attention.head_count_kv", model.kv_heads);
    add("dense_2_feat_in", model.hidden);
    add("dense_2_feat_out", kDenseWidth);
    add("dense_3_feat_in", kDenseWidth);
    add("dense_3_feat_out", kDimensions);
    return metadata;
  }
  std::vector<bool> sliding;
  std::vector<int> kv_heads;
  for (int layer = 0; layer < model.layers; ++layer) {
    sliding.push_back(!model.is_global(layer));
    kv_heads.push_back(sliding.back() ? model.kv_heads : model.global_kv_heads);
  }
  add("attention.sliding_window_pattern", sliding);
  add("attention.head_count_kv", kv_heads);
  add("attention.key_length_swa", model.head);
  add("attention.value_length_swa", model.head);
  add("embedding_length_per_layer_input", model.per_layer_width);
  add("embedding_length_out", kDimensions);
  return metadata;
}

FilePlan plan_file(const Order& order) {
  std::vector<Tensor> tensors = list_transformer(order.model);
  std::ranges::copy(list_dense_heads(order.model), std::back_inserter(tensors));
  std::vector<gguf::Item> items;
  for (const Tensor& tensor : tensors) {
    const Type type = tensor.role == Role::matrix ? gguf::parse_type(order.type) : Type::f32;
    if (tensor.shape.back() % block_size({.type = type}) != 0) {
      fail(Fault::usage, "rows of {} are not whole blocks of {}; try Q4_0, Q8_0 or BF16",
           tensor.shape.back(), order.type);
    }
    const int64_t bytes = row_size({.type = type}, tensor.elements()).codes;
    items.push_back({stored_name(embedding_gemma_gguf_names(), tensor),
                     tensor.shape,
                     type,
                     {noise_for(tensor, type), bytes}});
  }
  return gguf::plan_part(order.out, describe(order.model), items);
}

JsonObject transformer_config(const Architecture& model) {
  std::vector<std::string> types;
  JsonObject global_layers;
  for (int layer = 0; layer < model.layers; ++layer) {
    types.emplace_back(model.is_global(layer) ? "full_attention" : "sliding_attention");
    if (!model.is_global(layer)) continue;
    global_layers.add(fmt::format("{:02}", layer),
                      JsonObject()
                          .add("head_dim", kGlobalHead)
                          .add("num_key_value_heads", model.global_kv_heads)
                          .text());
  }
  const auto rope = [](float base) {
    return JsonObject().add_text("rope_type", "default").add("rope_theta", base).text();
  };
  JsonObject ropes;
  ropes.add("sliding_attention", rope(model.rope_base))
      .add("full_attention", rope(kGlobalRopeBase));
  JsonObject text = safetensors::shape_config(model);
  text.add("max_position_embeddings", model.context)
      .add("rms_norm_eps", model.epsilon)
      .add("layer_types", types)
      .add("rope_parameters", ropes.text());
  if (!is_second(model)) {
    return text.add_text("model_type", "gemma3_text")
        .add("use_bidirectional_attention", true)
        .add("query_pre_attn_scalar", model.head)
        .add("sliding_window", model.window);
  }
  text.add("sliding_window", model.window / 2)
      .add("per_layer_config", global_layers.text())
      .add("hidden_size_per_layer_input", model.per_layer_width)
      .add("embedding_dim", kDimensions);
  return JsonObject().add_text("model_type", "embedding_gemma2").add("text_config", text.text());
}

void add_modules(const Order& order, std::vector<FilePlan>& files) {
  std::vector<std::string> listed;
  const auto add = [&](const char* type, const JsonObject& config) {
    const size_t index = listed.size();
    const std::string folder = index == 0 ? "" : fmt::format("{}_{}", index, type);
    listed.push_back(JsonObject()
                         .add("idx", index)
                         .add_text("name", std::to_string(index))
                         .add_text("path", folder)
                         .add_text("type", fmt::format("sentence_transformers.models.{}", type))
                         .text());
    const char* file = index == 0 ? "sentence_bert_config.json" : "config.json";
    files.push_back(safetensors::plan_text(order.out / folder / file, config));
    return order.out / folder;
  };
  add("Transformer", {});
  add("Pooling", JsonObject().add("word_embedding_dimension", kDimensions));
  for (const Tensor& head : list_dense_heads(order.model)) {
    JsonObject config;
    config.add("in_features", head.shape[1])
        .add("out_features", head.shape[0])
        .add("bias", false)
        .add_text("activation_function", "torch.nn.modules.linear.Identity");
    const std::array weight{
        safetensors::floats("linear.weight", head, safetensors::float_type(order.type))};
    files.push_back(safetensors::plan_shard(add("Dense", config) / "model.safetensors", weight));
  }
  add("Normalize", {});
  files.push_back({order.out / "modules.json"});
  files.back().append(fmt::format("[{}]\n", fmt::join(listed, ", ")));
}

std::vector<FilePlan> plan_sentence_folder(const Order& order) {
  const Architecture& model = order.model;
  std::vector<safetensors::Item> items;
  for (Tensor tensor : list_transformer(model)) {
    if (!is_second(model) && tensor.role == Role::small)
      tensor.mean -= 1;  // as its gains are stored
    const std::string name =
        replace_start({{"model.", is_second(model) ? "language_model." : ""}}, tensor.name);
    items.push_back(safetensors::floats(name, tensor, safetensors::float_type(order.type)));
  }
  std::vector<FilePlan> files = safetensors::plan_folder(order, transformer_config(model), items);
  add_tokenizer_files(order, files);
  add_modules(order, files);
  return files;
}

}  // namespace

std::vector<FilePlan> plan_embedding_gemma(const Order& order, const std::string& format) {
  if (format == "safetensors") return plan_sentence_folder(order);
  if (format == "gguf" && order.parts == 1) return {plan_file(order)};
  fail(Fault::usage, "EmbeddingGemma comes as safetensors or as one GGUF file");
}

}  // namespace quern::synth
