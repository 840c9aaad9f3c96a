#include "text/tokenizer/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/bert_characters.h"

namespace quern::tokenizer {
namespace {

/// Replacements multiply, so a small file could otherwise ask for any amount of memory.
void check_growth(size_t before, size_t after) {
  constexpr size_t kMostGrowth = 16;
  constexpr size_t kSpareBytes = 1024;
  if (after <= kMostGrowth * before + kSpareBytes) return;
  fail(Fault::bad_input, "the tokenizer's normalizer makes a text more than {} times as long",
       kMostGrowth);
}

/// Copies a text with parts replaced, from left to right. A replacement is trusted only if all that
/// it replaces was.
class Rewriter {
 public:
  explicit Rewriter(const MarkedText& source) : source_(source) {}

  void replace(size_t begin, size_t end, std::string_view replacement) {
    result_.append(source_, copied_, begin);
    result_.append(replacement, source_.trusted(begin, end));
    copied_ = end;
    check_growth(source_.size(), result_.size());
  }

  MarkedText finish() {
    result_.append(source_, copied_, source_.size());
    return std::move(result_);
  }

 private:
  const MarkedText& source_;
  MarkedText result_;
  size_t copied_ = 0;
};

using CodePoints = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

CodePoints decompose(std::string_view text) {
  CodePoints codes;
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    std::array<utf8proc_int32_t, 4> parts{};  // the longest canonical decomposition
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                               parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    at += size;
  }
  return codes;
}

/// utf8proc's own ordering is quadratic in the length of a run of marks.
void order_marks(CodePoints& codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == codes.end() ? end : end + 1;
  }
}

enum class Form : uint8_t { composed, decomposed };

std::string in_form(Form form, std::string_view text) {
  CodePoints codes = decompose(text);
  order_marks(codes);
  if (form == Form::composed) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  std::string result;
  for (const auto code : codes) append_utf8(result, code);
  return result;
}

/// Hugging Face's library normalizes by Unicode 9, so it leaves later marks and compositions alone.
/// These ranges hold all of those up to Unicode 17, and none that Unicode 9 had.
bool is_after_unicode9(char32_t code) {
  static constexpr std::array<CodeRange, 20> kRanges{{
      {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
      {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},   {0x1ABF, 0x1AEB},
      {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x105C9, 0x105E4}, {0x10D24, 0x10F85},
      {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E},
      {0x11839, 0x11A99}, {0x11D42, 0x1612F}, {0x16D63, 0x16FF1}, {0x1E08F, 0x1E6F5},
  }};
  return is_within(kRanges, code);
}

MarkedText to_form(Form form, const MarkedText& source) {
  // Characters below these are in the form already, and never join the one before them.
  const char32_t lowest = form == Form::composed ? 0x300 : 0xC0;
  const auto may_change = [&](char32_t code) { return code >= lowest && !is_after_unicode9(code); };
  const std::string_view text = source.view();
  Rewriter rewriter(source);
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const Character first = character_at(text, begin);
    end = begin + first.size;
    while (end < text.size() && may_change(character_at(text, end).code)) {
      end += character_at(text, end).size;
    }
    if (end == begin + first.size && !may_change(first.code)) continue;
    if (is_after_unicode9(first.code)) begin += first.size;
    const std::string_view before = text.substr(begin, end - begin);
    const std::string after = in_form(form, before);
    // What stays the same keeps its own marks.
    const size_t same = std::ranges::mismatch(before, after).in1 - before.begin();
    rewriter.replace(begin + same, end, std::string_view(after).substr(same));
  }
  return rewriter.finish();
}

/// `rewrite(code, replacement)` fills in a character's replacement, or returns false to keep it.
template <typename Rewrite>
Normalizer each_character(Rewrite rewrite) {
  return [rewrite](const MarkedText& text) {
    Rewriter rewriter(text);
    std::string replacement;
    for (size_t at = 0; at < text.size();) {
      const auto [code, size] = character_at(text.view(), at);
      if (rewrite(code, replacement)) {
        rewriter.replace(at, at + size, replacement);
        replacement.clear();
      }
      at += size;
    }
    return rewriter.finish();
  };
}

bool clean_character(char32_t code, std::string& replacement) {
  const BertClass kind = bert_class(code);
  if (kind != BertClass::space || code == ' ') return kind == BertClass::control;
  replacement = " ";
  return true;
}

bool space_out_ideograph(char32_t code, std::string& replacement) {
  if (bert_class(code) != BertClass::ideograph) return false;
  replacement = " ";
  append_utf8(replacement, code);
  replacement += ' ';
  return true;
}

bool drop_accent(char32_t code, std::string& /*replacement*/) {
  return bert_class(code) == BertClass::accent;
}

bool lower_case(char32_t code, std::string& replacement) {
  if (code < 0x80 && (code < 'A' || code > 'Z')) return false;
  const char32_t lower = utf8proc_tolower(static_cast<utf8proc_int32_t>(code));
  if (lower == code) return false;
  append_utf8(replacement, lower);
  if (code == 0x130) append_utf8(replacement, 0x307);  // a dotted capital I keeps its dot
  return true;
}

}  // namespace

Normalizer prepend(std::string prefix) {
  return [prefix = std::move(prefix)](const MarkedText& text) {
    Rewriter rewriter(text);
    if (text.size() > 0) rewriter.replace(0, 0, prefix);
    return rewriter.finish();
  };
}

Normalizer replace(Regex pattern, std::string replacement) {
  return
      [pattern = std::move(pattern), replacement = std::move(replacement)](const MarkedText& text) {
        Rewriter rewriter(text);
        pattern.for_each_match(text.view(), [&](Regex::Match match) {
          rewriter.replace(match.begin, match.end, replacement);
        });
        return rewriter.finish();
      };
}

Normalizer nfc() {
  return std::bind_front(to_form, Form::composed);
}

std::vector<Normalizer> bert_normalizers(bool clean, const BertSettings& settings) {
  std::vector<Normalizer> steps;
  if (clean) steps.push_back(each_character(clean_character));
  if (settings.split_ideographs) steps.push_back(each_character(space_out_ideograph));
  if (settings.strip_accents) {
    steps.emplace_back(std::bind_front(to_form, Form::decomposed));
    steps.push_back(each_character(drop_accent));
  }
  if (settings.lowercase) steps.push_back(each_character(lower_case));
  return steps;
}

MarkedText normalize(MarkedText text, std::span<const Normalizer> normalizers) {
  const size_t given = text.size();
  for (const Normalizer& normalizer : normalizers) {
    text = normalizer(text);
    check_growth(given, text.size());
  }
  return text;
}

}  // namespace quern::tokenizer
