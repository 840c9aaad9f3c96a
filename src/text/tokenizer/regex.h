#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/utf8.h"

struct pcre2_real_code_8;

namespace quern::tokenizer {

/// A pattern written for another engine, run by PCRE2 with that engine's meaning. Threads can share
/// one, and copies are cheap. Texts must be valid UTF-8.
class Regex {
 public:
  enum class Syntax : uint8_t {
    literal,
    oniguruma,  // tokenizer.json
    rust,       // tiktoken
  };
  struct Match {
    size_t begin;
    size_t end;
  };

  Regex(std::string_view pattern, Syntax syntax);

  /// The first match at or after `from`.
  std::optional<Match> find(std::string_view text, size_t from = 0) const;

  /// Visits matches from the left. An empty match that touches the match before it is skipped.
  template <typename Visit>
  void for_each_match(std::string_view text, Visit&& visit) const {
    size_t from = 0;
    size_t last_end = std::string_view::npos;
    while (const auto match = find(text, from)) {
      const bool empty = match->begin == match->end;
      if (!empty || match->end != last_end) visit(*match);
      if (match->end == text.size()) return;
      last_end = match->end;
      from = last_end + (empty ? character_at(text, last_end).size : 0);
    }
  }

 private:
  std::string name_;  // for messages
  std::shared_ptr<pcre2_real_code_8> code_;
  bool has_machine_code_ = false;
};

}  // namespace quern::tokenizer
