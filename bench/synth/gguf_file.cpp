#include "synth/gguf_file.h"

#include <ranges>
#include <utility>

#include "checkpoint/gguf.h"

namespace quern::synth::gguf {

constexpr int64_t kAlignment = 32;

std::string counted(std::string_view text) {
  return bytes_of<uint64_t>(text.size()).append(text);
}

void Metadata::add(const std::string& key, const std::vector<std::string>& values) {
  std::string array = bytes_of<uint32_t>(8) + bytes_of<uint64_t>(values.size());
  for (const std::string& value : values) array += counted(value);
  entry(key, 9, array);
}

Type parse_type(const std::string& name) {
  for (auto id = static_cast<int>(Type::f32); id <= static_cast<int>(Type::mxfp4_gguf); ++id) {
    if (to_string({.type = static_cast<Type>(id)}) == name) return static_cast<Type>(id);
  }
  fail(Fault::usage, "GGUF has no type {}; try Q4_0, Q4_K_M, Q8_0 or BF16", name);
}

FilePlan plan_part(std::filesystem::path path, const Metadata& metadata,
                   std::span<const Item> items) {
  std::string header = "GGUF" + bytes_of<uint32_t>(3) + bytes_of<uint64_t>(items.size()) +
                       bytes_of(metadata.count) + metadata.bytes;
  int64_t offset = 0;
  for (const Item& item : items) {
    header += counted(item.name) + bytes_of(static_cast<uint32_t>(item.shape.size()));
    for (const int64_t extent : std::views::reverse(item.shape)) header += bytes_of(extent);
    header += bytes_of(gguf_type_id(item.type)) + bytes_of(offset);
    offset += round_up(item.piece.bytes, kAlignment);
  }
  FilePlan file{std::move(path)};
  file.append(header);
  file.align(kAlignment);
  for (const Item& item : items) {
    file.append(item.piece);
    file.align(kAlignment);
  }
  return file;
}

}  // namespace quern::synth::gguf
