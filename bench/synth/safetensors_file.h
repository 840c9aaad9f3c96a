// Folders of safetensors and JSON files, whatever model they hold.
#pragma once

#include <fmt/ranges.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/safetensors.h"
#include "synth/formats.h"

namespace quern::synth::safetensors {

using Shape = std::vector<int64_t>;

struct Item {
  std::string name;
  std::string dtype;
  Shape shape;
  Piece piece;
};

// No key or string here needs escaping.
class JsonObject {
 public:
  template <typename T>
  JsonObject& add(std::string_view key, const T& literal) {
    members_.push_back(fmt::format("\"{}\": {}", key, literal));
    return *this;
  }
  JsonObject& add_text(std::string_view key, std::string_view text) {
    return add(key, fmt::format("\"{}\"", text));
  }
  std::string text() const { return fmt::format("{{{}}}", fmt::join(members_, ", ")); }

 private:
  std::vector<std::string> members_;
};

Type float_type(const std::string& name);
Item floats(std::string name, const Tensor& tensor, Type type);
/// The sizes that every config states.
JsonObject shape_config(const Architecture& model);

FilePlan plan_text(std::filesystem::path path, const JsonObject& json);
FilePlan plan_shard(std::filesystem::path path, std::span<const Item> items);
/// The shards, any index, and config.json.
std::vector<FilePlan> plan_folder(const Order& order, const JsonObject& config,
                                  const std::vector<Item>& items,
                                  std::string_view stem = kTransformersStem);

}  // namespace quern::synth::safetensors
