#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quern::cli {

class JsonObject;

/// Text that is JSON already, on one line.
struct RawJson {
  std::string_view text;
};

/// Bytes that are not UTF-8 become U+FFFD.
std::string to_json(std::string_view text);
/// Null unless finite.
std::string to_json(double number);
std::string to_json(const JsonObject& object);

inline std::string to_json(RawJson json) {
  return std::string(json.text);
}

template <std::integral Integer>
std::string to_json(Integer number) {
  if constexpr (std::same_as<Integer, bool>) {
    return number ? "true" : "false";
  } else {
    return std::to_string(number);
  }
}

template <typename Item>
std::string to_json(const std::vector<Item>& items) {
  std::string json = "[";
  for (const Item& item : items) json += (json.size() > 1 ? ", " : "") + to_json(item);
  return json + "]";
}

template <typename Item>
std::string to_json(const std::optional<Item>& item) {
  return item ? to_json(*item) : "null";
}

/// Builds an object on one line, in the order of its keys.
class JsonObject {
 public:
  template <typename Field>
  JsonObject& add(std::string_view key, const Field& field) {
    fields_ += (fields_.empty() ? "" : ", ") + to_json(key) + ": " + to_json(field);
    return *this;
  }

  std::string text() const { return "{" + fields_ + "}"; }

 private:
  std::string fields_;
};

}  // namespace quern::cli
