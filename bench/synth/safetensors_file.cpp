#include "synth/safetensors_file.h"

#include <utility>

#include "base/weight.h"

namespace quern::synth::safetensors {

Type float_type(const std::string& name) {
  for (const Type type : {Type::bf16, Type::f16, Type::f32}) {
    if (to_string({.type = type}) == name) return type;
  }
  fail(Fault::usage, "this format has no type {}; try BF16, F16 or F32", name);
}

Item floats(std::string name, const Tensor& tensor, Type type) {
  return {std::move(name),
          to_string({.type = type}),
          tensor.shape,
          {noise_for(tensor, type), tensor.elements() * block_bytes(type)}};
}

JsonObject shape_config(const Architecture& model) {
  JsonObject config;
  config.add("num_hidden_layers", model.layers)
      .add("hidden_size", model.hidden)
      .add("intermediate_size", model.intermediate)
      .add("num_attention_heads", model.heads)
      .add("num_key_value_heads", model.kv_heads)
      .add("head_dim", model.head)
      .add("vocab_size", model.vocabulary);
  return config;
}

FilePlan plan_text(std::filesystem::path path, const JsonObject& json) {
  FilePlan file{std::move(path)};
  file.append(json.text() + "\n");
  return file;
}

FilePlan plan_shard(std::filesystem::path path, std::span<const Item> items) {
  JsonObject header;
  int64_t end = 0;
  for (const Item& item : items) {
    const int64_t begin = std::exchange(end, end + item.piece.bytes);
    JsonObject entry;
    entry.add_text("dtype", item.dtype)
        .add("shape", item.shape)
        .add("data_offsets", Shape{begin, end});
    header.add(item.name, entry.text());
  }
  std::string text = header.text();
  text.resize(round_up<size_t>(text.size(), 8), ' ');
  FilePlan file{std::move(path)};
  file.append(bytes_of<uint64_t>(text.size()) + text);
  for (const Item& item : items) file.append(item.piece);
  return file;
}

std::vector<FilePlan> plan_folder(const Order& order, const JsonObject& config,
                                  const std::vector<Item>& items, std::string_view stem) {
  // Shards of another model would be taken for part of this one.
  if (std::filesystem::exists(order.out) && !std::filesystem::is_empty(order.out)) {
    fail(Fault::usage, "{} is not empty; name a new folder", order.out.string());
  }
  std::vector<FilePlan> files;
  JsonObject weight_map;
  for (const std::span<const Item> run : split_evenly(items, order.parts)) {
    const std::string name = order.parts == 1 ? fmt::format("{}.safetensors", stem)
                                              : fmt::format("{}-{:05}-of-{:05}.safetensors", stem,
                                                            files.size() + 1, order.parts);
    files.push_back(plan_shard(order.out / name, run));
    for (const Item& item : run) weight_map.add_text(item.name, name);
  }
  if (order.parts > 1) {
    files.push_back(
        plan_text(order.out / index_name(stem),
                  JsonObject().add("metadata", "{}").add("weight_map", weight_map.text())));
  }
  files.push_back(plan_text(order.out / "config.json", config));
  return files;
}

}  // namespace quern::synth::safetensors
