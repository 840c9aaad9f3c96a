#include "text/chat/call_syntax.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "text/chat/tools.h"

namespace quern {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
// What ends a bare word. A word with JSON's quotes in it is a mistake, not a name.
constexpr std::string_view kDelimiters = "{}[],\"\xFF";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Each `read_` function takes its part off the text, writes it as JSON, and says whether it could.
class CallReader {
 public:
  explicit CallReader(std::string_view text) : rest_(text) {}

  std::optional<ToolCall> read_call() && {
    if (!skip("call:")) return std::nullopt;
    const std::string_view name = trimmed(take(word().size()));
    if (name.empty() || !rest_.starts_with('{') || !read_value(1) || !trimmed(rest_).empty()) {
      return std::nullopt;
    }
    return ToolCall{std::string(name), std::move(json_)};
  }

 private:
  bool read_value(int depth) {
    if (copy("{")) return read_items(depth, true);
    if (copy("[")) return read_items(depth, false);
    return rest_.starts_with(kCallQuote) ? read_string() : read_scalar();
  }

  bool read_items(int depth, bool keyed) {
    if (depth > kDeepestToolJson) return false;
    const std::string_view close = keyed ? "}" : "]";
    if (copy(close)) return true;
    do {
      if (keyed && !(read_key() && copy(":"))) return false;
      if (!read_value(depth + 1)) return false;
    } while (copy(","));
    return copy(close);
  }

  bool read_key() {
    skip_space();
    if (rest_.starts_with(kCallQuote)) return read_string();
    // When the value starts with a delimiter, all before it is the key, as in xml:lang:[...].
    const std::string_view text = trimmed(word());
    const size_t colon = text.ends_with(':') ? text.size() - 1 : text.find(':');
    if (colon == 0 || colon == std::string_view::npos) return false;
    write_string(trimmed(take(colon)));
    return true;
  }

  bool read_string() {
    const size_t end = rest_.find(kCallQuote, 1);
    if (end == std::string_view::npos) return false;
    write_string(take(end + 1).substr(1, end - 1));
    return true;
  }

  // A number keeps its digits, however many.
  bool read_scalar() {
    const std::string_view scalar = take(rest_.find_first_not_of("0123456789+-.Eaeflnrstu"));
    json_ += scalar;
    return nlohmann::json::accept(scalar);
  }

  void write_string(std::string_view text) { json_ += nlohmann::json(text).dump(); }

  std::string_view word() const { return rest_.substr(0, rest_.find_first_of(kDelimiters)); }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_space() { take(rest_.find_first_not_of(kSpace)); }

  bool skip(std::string_view expected) {
    skip_space();
    if (!rest_.starts_with(expected)) return false;
    take(expected.size());
    return true;
  }

  bool copy(std::string_view punctuation) {
    if (!skip(punctuation)) return false;
    json_ += punctuation;
    return true;
  }

  std::string_view rest_;
  std::string json_;
};

}  // namespace

std::optional<ToolCall> parse_call(std::string_view text) {
  return CallReader(text).read_call();
}

}  // namespace quern
