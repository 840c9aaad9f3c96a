// A request's body, and typed access to its fields. A null is absent, and errors name the field.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace quern::api {

/// A fault in one field of a request.
class FieldError : public Error {
 public:
  FieldError(Fault fault, std::string param, const std::string& message)
      : Error(fault, message), param_(std::move(param)) {}
  /// As in "messages[2].content".
  const std::string& param() const { return param_; }

 private:
  std::string param_;
};

class Field;

/// The values of a body, in the order in which they were written.
class Document {
 public:
  static constexpr int kDeepest = 128;
  static constexpr size_t kMostValues = 2'000'000;

  /// Fails unless `json` is an object within those limits.
  explicit Document(std::string_view json);
  /// A form has no types, so its values read as strings, numbers and booleans alike.
  explicit Document(const std::vector<std::pair<std::string_view, std::string_view>>& form);

  /// Fields must not outlive their document.
  Field root() const&;
  Field root() const&& = delete;

 private:
  friend class Field;
  class Builder;

  enum class Kind : uint8_t { null, boolean, number, string, untyped, list, object };

  struct Slice {
    uint32_t start = 0;
    uint32_t size = 0;
  };

  /// A list or an object is followed by all that it holds.
  struct Node {
    Kind kind = Kind::null;
    uint32_t end = 0;  // the index of the next node that is not inside this one
    Slice key;
    Slice text;  // a string's characters, or the spelling of another scalar
  };

  Slice store(std::string_view text);
  std::string_view view(Slice slice) const {
    return std::string_view(text_).substr(slice.start, slice.size);
  }

  std::vector<Node> nodes_;
  std::string text_;
};

/// A place in a document, where there may be no value. The readers that give a plain value fail
/// when there is none; those that give an optional, or take a fallback, do not.
class Field {
 public:
  static constexpr int kAnyCount = std::numeric_limits<int>::max();

  explicit operator bool() const { return kind() != Kind::null; }
  bool is_string() const { return has_kind(Kind::string); }
  bool is_number() const { return has_kind(Kind::number); }
  bool is_list() const { return kind() == Kind::list; }
  bool is_object() const { return kind() == Kind::object; }

  /// A member of an object, which may itself be absent. `key` must outlive the result.
  Field operator[](std::string_view key) const;
  /// This field if it has a value, and otherwise `other`.
  Field otherwise(const Field& other) const { return *this ? *this : other; }
  /// This field, which must have a value.
  Field required() const;
  /// The items of a list, and the members of an object; none if the field is absent.
  std::vector<Field> items() const;
  std::vector<Field> members() const;
  /// The items of a list that must have from one to `most`.
  std::vector<Field> some_items(int most = kAnyCount) const;
  /// Of a member.
  std::string_view key() const;

  std::string_view text() const;
  std::string_view text_or(std::string_view fallback) const { return *this ? text() : fallback; }
  std::optional<std::string> optional_text() const;
  bool flag_or(bool fallback) const;
  int64_t integer(int64_t least, int64_t most) const;
  std::optional<int> optional_integer(int least, int most = kAnyCount) const;
  float number(float least, float most) const;
  std::optional<float> optional_number(float least, float most) const;
  /// Any integer of 64 bits, signed or not.
  std::optional<uint64_t> optional_bits() const;
  /// A string that must be one of `choices`. An absent field gives the first.
  std::string_view one_of(std::initializer_list<std::string_view> choices) const;

  /// The value as compact JSON, with its keys in order and its numbers as they were spelled.
  std::string json() const;
  /// The same for a value that must be an object.
  std::string object_json() const;

  /// Fails with the field's name and then `complaint`: "is empty".
  [[noreturn]] void refuse(std::string_view complaint, Fault fault = Fault::bad_input) const;
  /// Fails with "NAME is VALUE: expected WHAT".
  [[noreturn]] void expected(std::string_view what) const;
  std::string name() const;

  /// Runs `action`, and lays any error that names no field at this one's door.
  template <typename Action>
  decltype(auto) blame(const Action& action) const try {
    return action();
  } catch (const FieldError&) {
    throw;
  } catch (const Error& error) {
    throw FieldError(error.fault(), name(), error.what());
  }

 private:
  friend class Document;
  using Kind = Document::Kind;

  Field(const Document& document, uint32_t index, std::string_view missing_key = {})
      : document_(&document), index_(index), missing_key_(missing_key) {}

  const Document::Node& node() const { return document_->nodes_[index_]; }
  Kind kind() const { return missing_key_.empty() ? node().kind : Kind::null; }
  bool has_kind(Kind wanted) const { return kind() == wanted || kind() == Kind::untyped; }
  std::string_view spelling() const { return document_->view(node().text); }
  std::vector<Field> children() const;
  template <typename Number>
  std::optional<Number> parse() const;
  void write(std::string& json) const;
  std::string describe() const;

  const Document* document_;
  uint32_t index_;                // of the value, or of the object that lacks it
  std::string_view missing_key_;  // what that object lacks
};

}  // namespace quern::api
