// Writes JSON on one line, straight into a string. The result is always valid UTF-8.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

class JsonObject;

/// Text that is JSON already, on one line.
struct RawJson {
  std::string_view text;
};

/// Bytes that are not UTF-8 become U+FFFD.
void append_json(std::string& json, std::string_view text);
/// Null unless finite.
void append_json(std::string& json, double number);
void append_json(std::string& json, float number);
void append_json(std::string& json, const JsonObject& object);

inline void append_json(std::string& json, RawJson raw) {
  json += raw.text;
}

inline void append_json(std::string& json, std::nullptr_t) {
  json += "null";
}

template <std::integral Integer>
void append_json(std::string& json, Integer number) {
  if constexpr (std::same_as<Integer, bool>) {
    json += number ? "true" : "false";
  } else {
    json += std::to_string(number);
  }
}

template <typename Item>
void append_json(std::string& json, const std::optional<Item>& item);

template <typename Item>
void append_json(std::string& json, const std::vector<Item>& items) {
  json += '[';
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) json += ", ";
    append_json(json, items[i]);
  }
  json += ']';
}

template <typename Item>
void append_json(std::string& json, const std::optional<Item>& item) {
  item ? append_json(json, *item) : append_json(json, nullptr);
}

template <typename Value>
std::string to_json(const Value& value) {
  std::string json;
  append_json(json, value);
  return json;
}

/// Builds an object, in the order of its keys.
class JsonObject {
 public:
  template <typename Value>
  JsonObject& add(std::string_view key, const Value& value) {
    reopen();
    append_json(text_, key);
    text_ += ": ";
    append_json(text_, value);
    text_ += '}';
    return *this;
  }

  /// Adds the members of `other`, in their order.
  JsonObject& add_all(const JsonObject& other);

  bool empty() const { return text_.size() == 2; }
  const std::string& text() const { return text_; }

 private:
  void reopen();

  std::string text_ = "{}";
};

}  // namespace quern
