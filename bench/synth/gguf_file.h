// The GGUF container, whatever model it holds.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "synth/file_plan.h"

namespace quern::synth::gguf {

struct Item {
  std::string name;
  std::vector<int64_t> shape;
  Type type;
  Piece piece;
};

/// A string as GGUF stores it.
std::string counted(std::string_view text);

struct Metadata {
  std::string bytes;
  uint64_t count = 0;

  void add(const std::string& key, uint16_t value) { entry(key, 2, bytes_of(value)); }
  void add(const std::string& key, int value) { entry(key, 4, bytes_of(value)); }
  void add_signed(const std::string& key, int value) { entry(key, 5, bytes_of(value)); }
  void add(const std::string& key, float value) { entry(key, 6, bytes_of(value)); }
  void add(const std::string& key, std::string_view value) { entry(key, 8, counted(value)); }

  void add(const std::string& key, const std::vector<int>& values) { list(key, 5, values); }
  void add(const std::string& key, const std::vector<bool>& values) { list(key, 7, values); }
  void add(const std::string& key, const std::vector<float>& values) { list(key, 6, values); }
  void add(const std::string& key, const std::vector<std::string>& values);
  void add_flag(const std::string& key, bool value) { entry(key, 7, bytes_of(value)); }

  template <typename T>
  void list(const std::string& key, uint32_t type, const std::vector<T>& values) {
    std::string array = bytes_of(type) + bytes_of<uint64_t>(values.size());
    for (const T value : values) array += bytes_of(value);
    entry(key, 9, array);
  }

  void entry(const std::string& key, uint32_t type, const std::string& value) {
    bytes += counted(key) + bytes_of(type) + value;
    ++count;
  }
};

Type parse_type(const std::string& name);

FilePlan plan_part(std::filesystem::path path, const Metadata& metadata,
                   std::span<const Item> items);

}  // namespace quern::synth::gguf
