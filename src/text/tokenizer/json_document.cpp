#include "text/tokenizer/json_document.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json_shape.h"
#include "text/tokenizer/utf8.h"

namespace quern::tokenizer {
namespace {

using Json = nlohmann::json;

/// Takes the parser's events, and builds values except inside the two lists.
class DocumentBuilder {
 public:
  explicit DocumentBuilder(JsonDocument& document) : document_(document) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return false; }  // JSON text has none

  bool number_unsigned(uint64_t value) {
    if (place_ != Place::vocab || value >= kMostTokens) return add(value);
    if (!document_.vocab[value].empty()) {
      fail(Fault::bad_input, "model.vocab gives the id {} to both {} and {}", value,
           excerpt(document_.vocab[value]), excerpt(key_));
    }
    document_.vocab.set(value, key_);
    ++document_.vocab_entries;
    return true;
  }

  bool string(std::string& value) {
    if (place_ == Place::merges) {
      if (!value.starts_with("#version")) document_.merges.push_line(value);
    } else if (place_ == Place::merge_pair) {
      document_.merges.halves.push_back(value);
    } else {
      add(value);
    }
    if (document_.merges.halves.size() / 2 > kMostTokens) {
      fail(Fault::bad_input, "there are more than {} merges", kMostTokens);
    }
    return true;
  }

  bool key(std::string& name) {
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) {
    const bool is_vocab = at_model_field("vocab");
    open(Json::object());
    if (is_vocab) place_ = Place::vocab;
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (place_ == Place::merges) {
      place_ = Place::merge_pair;
      pair_begin_ = document_.merges.halves.size();
      return true;
    }
    const bool is_merges = at_model_field("merges");
    open(Json::array());
    if (is_merges) place_ = Place::merges;
    return true;
  }

  bool end_object() {
    place_ = Place::elsewhere;
    open_.pop_back();
    return true;
  }

  bool end_array() {
    if (place_ != Place::merge_pair) return end_object();
    if (document_.merges.halves.size() != pair_begin_ + 2) refuse_merge();
    place_ = Place::merges;
    return true;
  }

  static bool parse_error(size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    fail(Fault::bad_input, "not valid JSON at byte {}; the file may be damaged or cut short",
         position);
  }

 private:
  enum class Place : uint8_t { elsewhere, vocab, merges, merge_pair };
  static constexpr size_t kDeepest = 32;

  bool at_model_field(std::string_view name) const {
    return open_.size() == 2 && in_model_ && key_ == name;
  }

  Json& insert(Json value) {
    if (place_ == Place::vocab) {
      fail(Fault::bad_input, "model.vocab gives {} the id {}; expected a whole number below {}",
           excerpt(key_), excerpt(value.dump()), kMostTokens);
    }
    if (place_ != Place::elsewhere) refuse_merge();
    if (++values_ > kMostJsonValues) {
      fail(Fault::bad_input, "there are more than {} values beside the tokens and merges",
           kMostJsonValues);
    }
    if (open_.empty()) return document_.root = std::move(value);
    Json& parent = *open_.back();
    return (parent.is_array() ? parent.emplace_back() : parent[key_]) = std::move(value);
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  void open(Json container) {
    if (open_.size() == kDeepest)
      fail(Fault::bad_input, "values are nested more than {} deep", kDeepest);
    if (open_.size() == 1) in_model_ = key_ == "model" && container.is_object();
    open_.push_back(&insert(std::move(container)));
  }

  [[noreturn]] void refuse_merge() const {
    const size_t halves =
        place_ == Place::merge_pair ? pair_begin_ : document_.merges.halves.size();
    fail(Fault::bad_input, "model.merges[{}] is neither a string nor a pair of strings",
         halves / 2);
  }

  JsonDocument& document_;
  std::vector<Json*> open_;
  std::string key_;
  Place place_ = Place::elsewhere;
  bool in_model_ = false;
  size_t pair_begin_ = 0;
  int values_ = 0;
};

}  // namespace

JsonDocument parse_tokenizer_json(std::string_view text) {
  JsonDocument document;
  DocumentBuilder builder(document);
  Json::sax_parse(text.begin(), text.end(), &builder);
  return document;
}

}  // namespace quern::tokenizer
