#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <new>

#include "base/error.h"

namespace quern::tokenizer {
namespace {

/// Rewrites a pattern for PCRE2, and refuses the constructs to which PCRE2 gives another meaning.
class Translation {
 public:
  Translation(std::string_view pattern, Regex::Syntax syntax)
      : pattern_(pattern), rest_(pattern), syntax_(syntax) {
    while (!rest_.empty()) {
      if (rest_.front() == '\\' && rest_.size() > 1) {
        escape();
      } else {
        plain();
      }
    }
  }

  const std::string& result() const { return result_; }

 private:
  void plain() {
    if (in_class_ && rest_.starts_with('[')) refuse("a class inside a class");
    if (in_class_ && rest_.starts_with("&&")) refuse("&&");
    if (!in_class_ && syntax_ == Regex::Syntax::oniguruma) {
      for (const std::string_view differing : {"}+", "{,", "(?m"}) {
        if (rest_.starts_with(differing)) refuse(differing);
      }
    }
    if (rest_.starts_with('[') || rest_.starts_with(']')) in_class_ = rest_.front() == '[';
    replace(1, rest_.substr(0, 1));
  }

  void escape() {
    constexpr std::string_view kSameEverywhere = "dDrntfAz";
    constexpr std::string_view kWord = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";
    const char letter = rest_[1];
    if (letter == 's' || letter == 'S') {
      // PCRE2's own \s also takes U+180E.
      replace(2, letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})");
    } else if (letter == 'w' && syntax_ == Regex::Syntax::rust) {
      replace(2, in_class_ ? std::string(kWord) : fmt::format("[{}]", kWord));
    } else if (letter == 'p' || letter == 'P' || letter == 'x') {
      braced_escape();
    } else if (std::isalnum(static_cast<uint8_t>(letter)) == 0 ||
               kSameEverywhere.find(letter) != std::string_view::npos) {
      replace(2, rest_.substr(0, 2));
    } else {
      refuse(rest_.substr(0, 2));
    }
  }

  void braced_escape() {
    const size_t close = rest_.find('}');
    if (!rest_.substr(2).starts_with('{') || close == std::string_view::npos) {
      replace(2, rest_.substr(0, 2));
      return;
    }
    // General categories have one or two letters. A bare script name would mean the script's
    // extensions to PCRE2.
    const std::string_view name = rest_.substr(3, close - 3);
    const bool script = rest_[1] != 'x' && name.size() > 2;
    replace(close + 1, fmt::format("{}{}{}}}", rest_.substr(0, 3), script ? "sc:" : "", name));
  }

  void replace(size_t size, std::string_view replacement) {
    result_ += replacement;
    rest_.remove_prefix(size);
  }

  [[noreturn]] void refuse(std::string_view construct) const {
    fail(Fault::unsupported, "the pattern {} uses {}, which is not supported", excerpt(pattern_),
         construct);
  }

  std::string_view pattern_;
  std::string_view rest_;
  Regex::Syntax syntax_;
  bool in_class_ = false;
  std::string result_;
};

uint32_t compile_options(Regex::Syntax syntax) {
  if (syntax == Regex::Syntax::literal) return PCRE2_UTF | PCRE2_LITERAL;
  return PCRE2_UTF | PCRE2_UCP |
         (syntax == Regex::Syntax::oniguruma ? PCRE2_MULTILINE : PCRE2_DOLLAR_ENDONLY);
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 160> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// What one thread needs to run any pattern.
struct Scratch {
  std::shared_ptr<pcre2_match_data> data{pcre2_match_data_create(1, nullptr),
                                         pcre2_match_data_free};
  std::shared_ptr<pcre2_match_context> context{pcre2_match_context_create(nullptr),
                                               pcre2_match_context_free};

  Scratch() {
    if (!data || !context) throw std::bad_alloc();
    constexpr uint32_t kHeapKibibytes = 1 << 20;
    pcre2_set_heap_limit(context.get(), kHeapKibibytes);
  }
};

/// Enough to back out of a run as long as the text several times, and too little for a pattern
/// that backtracks without bound.
uint32_t step_limit(size_t text_size) {
  return std::min<uint64_t>(10'000'000 + 32 * uint64_t{text_size}, UINT32_MAX);
}

}  // namespace

Regex::Regex(std::string_view pattern, Syntax syntax) : name_(excerpt(pattern)) {
  const std::string source =
      syntax == Syntax::literal ? std::string(pattern) : Translation(pattern, syntax).result();
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.c_str()), source.size(),
                            compile_options(syntax), &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail(Fault::bad_input, "the pattern {} does not compile: {}", name_, describe(error));
  has_machine_code_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

std::optional<Regex::Match> Regex::find(std::string_view text, size_t from) const {
  thread_local const Scratch scratch;
  pcre2_set_match_limit(scratch.context.get(), step_limit(text.size()));
  const auto run = [&](auto* engine, uint32_t options) {
    return engine(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK | options, scratch.data.get(), scratch.context.get());
  };
  int status = run(has_machine_code_ ? pcre2_jit_match : pcre2_match, 0);
  // A repeated group takes stack for each repetition; the interpreter keeps that on the heap.
  if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(pcre2_match, PCRE2_NO_JIT);
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) {
    fail(Fault::bad_input, "the tokenizer's pattern {} cannot be matched on this text: {}", name_,
         describe(status));
  }
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace quern::tokenizer
