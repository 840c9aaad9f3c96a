#include "checkpoint/config.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json_shape.h"
#include "base/text_file.h"
#include "checkpoint/file_checks.h"

namespace quern {
namespace {

using nlohmann::json;

std::string describe(const json& value) {
  if (value.is_string()) return printable(value.get_ref<const std::string&>());
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return value.is_number_float() ? fmt::to_string(value.get<double>()) : value.dump();
}

bool is_int64(const json& value) {
  return value.is_number_unsigned() ? std::in_range<int64_t>(value.get<uint64_t>())
                                    : value.is_number_integer();
}

}  // namespace

Config::Config() : Config(json::object(), "") {}

Config::Config(json values, std::string source)
    : values_(std::make_shared<json>(std::move(values))), source_(std::move(source)) {
  if (!values_->is_object()) {
    fail(Fault::bad_input, "{} holds {}; expected a JSON object", source_, describe(*values_));
  }
}

Config Config::empty(std::string source) {
  return {json::object(), std::move(source)};
}

Config Config::parse(std::string_view text, std::string source) {
  if (std::ssize(text) > kLargestConfig) {
    fail(Fault::bad_input, "{} holds {} bytes of JSON; expected at most {}", source, text.size(),
         kLargestConfig);
  }
  if (const auto excess = json_excess(measure_json(text)))
    fail(Fault::bad_input, "{} {}", source, *excess);
  json values;
  try {
    values = json::parse(text);
  } catch (const json::parse_error& error) {
    fail(Fault::bad_input, "{} is not valid JSON at byte {} of {}; repair it or download it again",
         source, std::min(error.byte, text.size()), text.size());
  } catch (const json::out_of_range&) {
    fail(Fault::bad_input, "{} holds a number too large to read", source);
  }
  return {std::move(values), std::move(source)};
}

Config Config::read(const std::filesystem::path& file) {
  const TextFile stored(file, kLargestConfig);
  refuse_stand_in(stored.mapped());
  return parse(stored.text(), file.string());
}

bool Config::has(std::string_view key) const {
  return find(key) != nullptr;
}

bool Config::has_text(std::string_view key) const {
  return has(key) && find(key)->is_string();
}

bool Config::has_section(std::string_view key) const {
  return has(key) && find(key)->is_object();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : values_->get_ref<const json::object_t&>()) {
    if (!value.is_null()) keys.push_back(key);
  }
  return keys;
}

int Config::count(std::string_view key, std::optional<int> otherwise) const {
  return whole_number(key, 1, otherwise);
}

int Config::index(std::string_view key, std::optional<int> otherwise) const {
  return whole_number(key, 0, otherwise);
}

double Config::number(std::string_view key, std::optional<double> otherwise) const {
  const json* value = find(key, !otherwise);
  if (value == nullptr) return *otherwise;
  if (!value->is_number() || !std::isfinite(value->get<double>())) refuse(key, "a finite number");
  return value->get<double>();
}

bool Config::flag(std::string_view key, bool otherwise) const {
  const json* value = find(key);
  if (value == nullptr) return otherwise;
  if (!value->is_boolean()) refuse(key, "true or false");
  return value->get<bool>();
}

std::string Config::text(std::string_view key, std::optional<std::string> otherwise) const {
  const json* value = find(key, !otherwise);
  if (value == nullptr) return std::move(*otherwise);
  if (!value->is_string()) refuse(key, "a string");
  return value->get<std::string>();
}

Config Config::section(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return empty(fmt::format("{}: {}", source_, printable(key)));
  if (!value->is_object()) refuse(key, "an object");
  return nested(key, *value);
}

std::vector<std::string> Config::texts(std::string_view key) const {
  std::vector<std::string> texts;
  const json* list = find(key);
  if (list == nullptr) return texts;
  if (!list->is_array()) refuse(key, "a list of strings");
  for (const json& item : *list) {
    if (!item.is_string()) refuse(key, "only strings in it");
    texts.push_back(item.get<std::string>());
  }
  return texts;
}

std::vector<int64_t> Config::integers(std::string_view key) const {
  std::vector<int64_t> integers;
  const json* list = find(key);
  if (list == nullptr) return integers;
  if (!list->is_array() && !is_int64(*list)) refuse(key, "a whole number or a list of them");
  for (const json& item : *list) {  // a lone number iterates over itself
    if (!is_int64(item)) refuse(key, "only whole numbers in it");
    integers.push_back(item.get<int64_t>());
  }
  return integers;
}

std::vector<Config> Config::sections(std::string_view key) const {
  std::vector<Config> sections;
  const json* list = find(key);
  if (list == nullptr) return sections;
  if (!list->is_array()) refuse(key, "a list of objects");
  for (const json& item : *list) {
    if (!item.is_object()) refuse(key, "only objects in it");
    sections.push_back(nested(key, item));
  }
  return sections;
}

void Config::set(std::string_view key, const Value& value) {
  json converted = std::visit(
      []<typename T>(const T& held) -> json {
        if constexpr (std::is_same_v<T, Config>) {
          return *held.values_;
        } else {
          return held;
        }
      },
      value);
  if (values_.use_count() > 1) values_ = std::make_shared<json>(*values_);
  (*values_)[std::string(key)] = std::move(converted);
}

const json* Config::find(std::string_view key, bool required) const {
  const auto found = values_->find(key);
  if (found != values_->end() && !found->is_null()) return &*found;
  if (required) fail(Fault::bad_input, "{} lacks the key {}", source_, printable(key));
  return nullptr;
}

int Config::whole_number(std::string_view key, int least, std::optional<int> otherwise) const {
  const json* value = find(key, !otherwise);
  if (value == nullptr) return *otherwise;
  const double number = value->is_number() ? value->get<double>() : -1;
  if (number < least || number > kLargestDimension || number != std::floor(number)) {
    refuse(key, fmt::format("a whole number from {} to {}", least, kLargestDimension));
  }
  return static_cast<int>(number);
}

Config Config::nested(std::string_view key, const json& value) const {
  Config inner = *this;
  // Shares the document, which `set` copies before it changes anything.
  inner.values_ = {values_, const_cast<json*>(&value)};
  inner.source_ += ": " + printable(key);
  return inner;
}

void Config::refuse(std::string_view key, std::string_view expected) const {
  fail(Fault::bad_input, "{}: {} is {}; expected {}", source_, printable(key), describe(*find(key)),
       expected);
}

}  // namespace quern
