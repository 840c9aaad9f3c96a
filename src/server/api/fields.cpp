#include "server/api/fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/json_writer.h"

namespace quern::api {

template <typename Number>
std::optional<Number> Field::parse() const {
  if (!is_number()) return std::nullopt;
  const std::string_view digits = spelling();
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

Field Field::operator[](std::string_view key) const {
  if (!*this) return *this;
  if (!is_object()) expected("an object");
  Field found(*document_, index_, key);
  for (uint32_t child = index_ + 1; child < node().end; child = document_->nodes_[child].end) {
    // Of equal keys the last counts, as it does in most clients' own parsers.
    if (const Field member(*document_, child); member.key() == key) found = member;
  }
  return found;
}

Field Field::required() const {
  if (!*this) refuse("is missing");
  return *this;
}

std::vector<Field> Field::children() const {
  std::vector<Field> children;
  if (!*this) return children;
  for (uint32_t child = index_ + 1; child < node().end; child = document_->nodes_[child].end) {
    children.push_back({*document_, child});
  }
  return children;
}

std::vector<Field> Field::items() const {
  if (*this && !is_list()) expected("a list");
  return children();
}

std::vector<Field> Field::members() const {
  if (*this && !is_object()) expected("an object");
  return children();
}

std::vector<Field> Field::some_items(int most) const {
  if (!is_list()) expected("a list");
  std::vector<Field> all = children();
  if (all.empty()) refuse("is empty");
  if (std::ssize(all) > most) {
    refuse(fmt::format("has {} entries, but the limit is {}", all.size(), most));
  }
  return all;
}

std::string_view Field::key() const {
  return document_->view(node().key);
}

std::string_view Field::text() const {
  if (!is_string()) expected("a string");
  return spelling();
}

std::optional<std::string> Field::optional_text() const {
  return *this ? std::optional<std::string>(text()) : std::nullopt;
}

bool Field::flag_or(bool fallback) const {
  if (!*this) return fallback;
  const std::string_view word = has_kind(Kind::boolean) ? spelling() : "";
  // Python spells them with capitals in a form.
  if (word == "true" || word == "True") return true;
  if (word == "false" || word == "False") return false;
  expected("true or false");
}

int64_t Field::integer(int64_t least, int64_t most) const {
  // Read as a double, since some clients write 100 as 100.0.
  const double value = parse<double>().value_or(NAN);
  if (value != std::floor(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most)) {
    expected(fmt::format("an integer from {} to {}", least, most));
  }
  return static_cast<int64_t>(value);
}

std::optional<int> Field::optional_integer(int least, int most) const {
  return *this ? std::optional<int>(integer(least, most)) : std::nullopt;
}

float Field::number(float least, float most) const {
  const double value = parse<double>().value_or(NAN);
  const auto rounded = static_cast<float>(std::clamp(value, -1e38, 1e38));
  if (std::isnan(rounded) || rounded < least || rounded > most) {
    expected(fmt::format("a number from {} to {}", least, most));
  }
  return rounded;
}

std::optional<float> Field::optional_number(float least, float most) const {
  return *this ? std::optional(number(least, most)) : std::nullopt;
}

std::optional<uint64_t> Field::optional_bits() const {
  if (!*this) return std::nullopt;
  if (const auto bits = parse<uint64_t>()) return bits;
  if (const auto bits = parse<int64_t>()) return *bits;
  expected("an integer of at most 64 bits");
}

std::string_view Field::one_of(std::initializer_list<std::string_view> choices) const {
  if (!*this) return *choices.begin();
  if (!is_string() || std::ranges::find(choices, text()) == choices.end()) {
    expected(fmt::format("\"{}\"", fmt::join(choices.begin(), choices.end(), "\" or \"")));
  }
  return text();
}

void Field::write(std::string& json) const {
  if (!*this) return append_json(json, nullptr);
  if (is_string()) return append_json(json, spelling());
  if (!is_list() && !is_object()) return append_json(json, RawJson{spelling()});
  json += is_list() ? '[' : '{';
  for (const Field& child : children()) {
    if (child.index_ > index_ + 1) json += ',';
    if (is_object()) json += to_json(child.key()) + ':';
    child.write(json);
  }
  json += is_list() ? ']' : '}';
}

std::string Field::json() const {
  std::string json;
  write(json);
  return json;
}

std::string Field::object_json() const {
  if (!is_object()) expected("an object");
  return json();
}

std::string Field::name() const {
  std::string name;
  const auto add_key = [&](std::string_view key) {
    name += fmt::format("{}{:.80}", name.empty() ? "" : ".", key);
  };
  for (uint32_t parent = 0; parent != index_;) {
    Field child(*document_, parent + 1);
    int position = 0;
    for (; child.node().end <= index_; ++position) child.index_ = child.node().end;
    if (Field(*document_, parent).is_list()) {
      name += fmt::format("[{}]", position);
    } else {
      add_key(child.key());
    }
    parent = child.index_;
  }
  if (!missing_key_.empty()) add_key(missing_key_);
  return name;
}

std::string Field::describe() const {
  if (!*this) return "missing";
  if (is_list()) return "a list";
  if (is_object()) return "an object";
  constexpr size_t kLongest = 60;
  std::string shown(spelling().substr(0, kLongest));
  if (spelling().size() > kLongest) shown += "...";
  return is_string() ? to_json(shown) : shown;
}

void Field::refuse(std::string_view complaint, Fault fault) const {
  throw FieldError(fault, name(), fmt::format("{} {}", name(), complaint));
}

void Field::expected(std::string_view what) const {
  refuse(fmt::format("is {}: expected {}", describe(), what));
}

}  // namespace quern::api
