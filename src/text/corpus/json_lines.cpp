// JSON Lines: an object with the text under one key, or a bare string, on each line.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/json_shape.h"
#include "text/corpus/row_parser.h"
#include "text/tokenizer/utf8.h"

namespace quern::corpus {
namespace {

using Json = nlohmann::json;

class JsonLines final : public RowParser {
 public:
  JsonLines(const LineReader& lines, std::string key) : lines_(lines), key_(std::move(key)) {}

  std::optional<std::string> parse(std::string_view line) override {
    if (trimmed(line).empty()) return std::nullopt;
    if (trimmed(line).starts_with('[')) {
      refuse("begins a JSON array; expected an object on each line, as `jq -c '.[]'` writes");
    }
    if (const auto excess = json_excess(measure_json(line))) refuse(*excess);
    Json row = value_of(line);
    Json& text = row.is_object() ? field_of(row) : row;
    if (!text.is_string()) {
      refuse(fmt::format("has {} in place of a text; expected a string under {}",
                         text.is_null() ? "null" : fmt::format("a JSON {}", text.type_name()),
                         tokenizer::excerpt(key_)));
    }
    return std::move(text.get_ref<std::string&>());
  }

 private:
  Json value_of(std::string_view line) const try {
    return Json::parse(line);
  } catch (const Json::parse_error& error) {
    refuse(fmt::format("is not valid JSON at its byte {}; expected one whole object on each line",
                       error.byte));
  } catch (const Json::out_of_range&) {
    refuse("has a number that is too large to read");
  }

  Json& field_of(Json& row) const {
    if (const auto found = row.find(key_); found != row.end()) return *found;
    std::vector<std::string> keys;
    for (const auto& item : row.items()) keys.push_back(item.key());
    if (const auto index = find_column(keys, key_, lines_)) return row[keys[*index]];
    refuse(fmt::format("has no key {}; name one with --column (it has {})",
                       tokenizer::excerpt(key_), list_of(keys)));
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    lines_.refuse(lines_.number(), problem);
  }

  const LineReader& lines_;
  std::string key_;
};

}  // namespace

std::unique_ptr<RowParser> parse_json_lines(const LineReader& lines, std::string column) {
  return std::make_unique<JsonLines>(lines, std::move(column));
}

bool is_json_object(std::string_view line) {
  return trimmed(line).starts_with('{') && Json::accept(line);
}

}  // namespace quern::corpus
