#include "text/tokenizer/pre_tokenizers.h"

#include <utility>

#include "text/tokenizer/bert_characters.h"
#include "text/tokenizer/spelling.h"

namespace quern::tokenizer {
namespace {

/// Takes a word as consecutive parts, each a delimiter or not, and emits the words that they form.
class Cutter {
 public:
  Cutter(Word word, Delimiters delimiters, const WordSink& emit)
      : word_(word), delimiters_(delimiters), emit_(emit) {}

  size_t end() const { return end_; }

  void add(size_t part_end, bool is_delimiter) {
    if (!joins_previous(is_delimiter)) flush();
    end_ = part_end;
    after_delimiter_ = is_delimiter;
    if (is_delimiter && delimiters_ == Delimiters::removed) begin_ = end_;
  }

  void flush() {
    if (begin_ < end_)
      emit_({word_.text.substr(begin_, end_ - begin_), word_.first && begin_ == 0});
    begin_ = end_;
  }

 private:
  bool joins_previous(bool is_delimiter) const {
    switch (delimiters_) {
      case Delimiters::merged_with_previous: return is_delimiter && !after_delimiter_;
      case Delimiters::merged_with_next: return !is_delimiter && after_delimiter_;
      case Delimiters::contiguous: return is_delimiter == after_delimiter_;
      default: return false;
    }
  }

  Word word_;
  Delimiters delimiters_;
  const WordSink& emit_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool after_delimiter_ = false;
};

}  // namespace

PreTokenizer split(Regex pattern, Delimiters delimiters, bool invert) {
  return [pattern = std::move(pattern), delimiters, invert](Word word, const WordSink& emit) {
    Cutter cutter(word, delimiters, emit);
    pattern.for_each_match(word.text, [&](Regex::Match match) {
      if (cutter.end() < match.begin) cutter.add(match.begin, invert);
      cutter.add(match.end, !invert);
    });
    if (cutter.end() < word.text.size()) cutter.add(word.text.size(), invert);
    cutter.flush();
  };
}

PreTokenizer split_digits(bool individually) {
  // The listed numerals are Unicode 17's, which Hugging Face's Digits knows and its patterns do
  // not.
  const std::string digit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";
  return split(Regex(individually ? digit : digit + "+", Regex::Syntax::rust));
}

PreTokenizer split_as_gpt2() {
  return split(
      Regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
            Regex::Syntax::oniguruma));
}

PreTokenizer split_as_bert() {
  return [](Word word, const WordSink& emit) {
    const auto emit_part = [&](size_t begin, size_t end) {
      if (begin < end) emit({word.text.substr(begin, end - begin), word.first && begin == 0});
    };
    size_t begin = 0;
    for (size_t at = 0; at < word.text.size();) {
      const auto [code, size] = character_at(word.text, at);
      const BertClass kind = bert_class(code);
      // A form feed is both a control character and white space.
      const bool space =
          kind == BertClass::space || (kind == BertClass::control && is_white_space(code));
      if (space || kind == BertClass::punctuation) {
        emit_part(begin, at);
        if (!space) emit_part(at, at + size);
        begin = at + size;
      }
      at += size;
    }
    emit_part(begin, word.text.size());
  };
}

PreTokenizer mark_spaces(std::string mark, Prefix prefix) {
  return [mark = std::move(mark), prefix](Word word, const WordSink& emit) {
    std::string text = replace_all(word.text, " ", mark);
    const bool wanted = prefix == Prefix::always || (prefix == Prefix::first && word.first);
    if (wanted && !text.starts_with(mark)) text.insert(0, mark);
    emit({text, word.first});
  };
}

PreTokenizer spell_bytes() {
  return [](Word word, const WordSink& emit) { emit({to_byte_level(word.text), word.first}); };
}

void pre_tokenize(Word word, std::span<const PreTokenizer> steps, const WordSink& emit) {
  if (steps.size() <= 1) {
    steps.empty() ? emit(word) : steps.front()(word, emit);
    return;
  }
  steps.front()(word, [&steps, &emit](Word part) { pre_tokenize(part, steps.subspan(1), emit); });
}

}  // namespace quern::tokenizer
