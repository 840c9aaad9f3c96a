#include <nlohmann/json.hpp>

#include "base/json_shape.h"
#include "server/api/fields.h"

namespace quern::api {
namespace {

template <typename... Args>
[[noreturn]] void refuse_body(fmt::format_string<Args...> format, Args&&... args) {
  throw FieldError(Fault::bad_input, "body", fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace

/// Hears the parser's events.
class Document::Builder {
 public:
  explicit Builder(Document& document) : document_(document) {}

  bool null() { return add(Kind::null, "null"); }
  bool boolean(bool value) { return add(Kind::boolean, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add(Kind::number, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add(Kind::number, std::to_string(value)); }
  bool number_float(double, const std::string& spelling) { return add(Kind::number, spelling); }
  bool string(const std::string& text) { return add(Kind::string, text); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return open(Kind::object); }
  bool end_object() { return close(); }
  bool start_array(size_t) { return open(Kind::list); }
  bool end_array() { return close(); }

  bool key(const std::string& text) {
    key_ = document_.store(text);
    return true;
  }

  bool parse_error(size_t position, const std::string&, const std::exception& error) {
    // The parser says "[its code] where - why; last read: 'a token of any length'".
    std::string_view reason = error.what();
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
    reason = reason.substr(0, std::min(reason.find("; last read"), kLongestReason));
    refuse_body("the body is not JSON: {}, at byte {}", reason, position);
  }

 private:
  static constexpr size_t kLongestReason = 120;

  bool add(Kind kind, std::string_view text) {
    std::vector<Node>& nodes = document_.nodes_;
    if (nodes.size() == kMostValues) {
      refuse_body("the body has more than {} JSON values", kMostValues);
    }
    const auto end = static_cast<uint32_t>(nodes.size() + 1);
    nodes.push_back({kind, end, std::exchange(key_, {}), document_.store(text)});
    return true;
  }

  bool open(Kind kind) {
    open_.push_back(document_.nodes_.size());
    return add(kind, {});
  }

  bool close() {
    document_.nodes_[open_.back()].end = document_.nodes_.size();
    open_.pop_back();
    return true;
  }

  Document& document_;
  std::vector<size_t> open_;
  Slice key_;
};

Document::Document(std::string_view json) {
  const JsonShape shape = measure_json(json);
  if (shape.depth > kDeepest) {
    refuse_body("the body is nested {} deep, but the limit is {}", shape.depth, kDeepest);
  }
  if (shape.has_zero_byte) refuse_body("the body is not JSON: it holds a zero byte");
  text_.reserve(json.size());
  Builder builder(*this);
  nlohmann::json::sax_parse(json, &builder);
  if (!root().is_object()) refuse_body("the body must be a JSON object");
}

Document::Document(const std::vector<std::pair<std::string_view, std::string_view>>& form) {
  nodes_.push_back({Kind::object, static_cast<uint32_t>(form.size() + 1)});
  for (const auto& [name, value] : form) {
    const auto end = static_cast<uint32_t>(nodes_.size() + 1);
    nodes_.push_back({value.empty() ? Kind::null : Kind::untyped, end, store(name), store(value)});
  }
}

Field Document::root() const& {
  return {*this, 0};
}

Document::Slice Document::store(std::string_view text) {
  if (text_.size() + text.size() > UINT32_MAX) refuse_body("the body is over 4 GiB");
  const Slice slice{static_cast<uint32_t>(text_.size()), static_cast<uint32_t>(text.size())};
  text_ += text;
  return slice;
}

}  // namespace quern::api
