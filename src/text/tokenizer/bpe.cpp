#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cstddef>
#include <functional>
#include <memory_resource>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/utf8.h"

namespace quern::tokenizer {
namespace {

/// A token in the making: word[begin, end), in a list that shrinks as neighbours merge.
struct Symbol {
  TokenId id;  // kNoToken for a character that is no token
  uint32_t begin;
  uint32_t end;
  int32_t previous;
  int32_t next;
  Merge merge;  // with `next`
};
constexpr int32_t kNoSymbol = -1;

/// The pairs of characters that stand side by side in some token, with false positives. No merge
/// crosses any other pair, so a long word falls into short runs that merge on their own.
class Neighbours {
 public:
  explicit Neighbours(const TokenTable& tokens) {
    for (TokenId id = 0; id < tokens.size(); ++id) {
      const std::string_view token = tokens[id];
      char32_t previous = 0;
      for (size_t at = 0; at < token.size();) {
        const auto [code, size] = character_at(token, at);
        if (at > 0) bits_.set(bit(previous, code));
        previous = code;
        at += size;
      }
    }
  }

  bool contains(char32_t left, char32_t right) const { return bits_[bit(left, right)]; }

 private:
  static constexpr int kIndexBits = 21;
  static size_t bit(char32_t left, char32_t right) {
    return hash_pair(left, right) >> (32 - kIndexBits);
  }

  std::bitset<size_t{1} << kIndexBits> bits_;
};

class Bpe final : public WordModel {
 public:
  Bpe(TokenTable tokens, std::variant<MergeList, TokenRanks> rule, BpeOptions options)
      : tokens_(std::move(tokens)),
        options_(std::move(options)),
        special_(tokens_.size()),
        neighbours_(tokens_) {
    for (const TokenId id : options_.special) {
      if (id < tokens_.size()) special_[id] = true;
    }
    for (char32_t code = 0; code < character_ids_.size(); ++code) {
      std::string character;
      append_utf8(character, code);
      character_ids_[code] = tokens_.find(character);
    }
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] = options_.byte_tokens ? tokens_.find(byte_token(byte)) : kNoToken;
    }
    if (const auto* list = std::get_if<MergeList>(&rule)) {
      index_merges(list->halves);
    } else {
      ranks_ = std::move(std::get<TokenRanks>(rule).of_token);
    }
  }

  const TokenTable& tokens() const override { return tokens_; }

  void encode(std::string_view word, std::vector<TokenId>& ids) const override {
    if (word.size() > INT32_MAX) {
      fail(Fault::bad_input, "the text has a word of {} bytes; the most is 2 GiB", word.size());
    }
    if (options_.whole_words) {
      const TokenId id = tokens_.find(word);
      if (id != kNoToken && !special_[id]) return ids.push_back(id);
    }
    Run run(word);
    std::optional<char32_t> previous;  // the last character, if it is a token
    for (size_t at = 0; at < word.size();) {
      const auto [code, size] = character_at(word, at);
      const std::string_view character = word.substr(at, size);
      const TokenId id =
          code < character_ids_.size() ? character_ids_[code] : tokens_.find(character);
      if (id != kNoToken && previous && !neighbours_.contains(*previous, code)) finish(run, ids);
      if (id != kNoToken || !is_dropped(character)) run.add(id, at, at + size);
      previous = id != kNoToken ? std::optional(code) : std::nullopt;
      at += size;
    }
    finish(run, ids);
  }

 private:
  /// Symbols that merge among themselves. A short run stays on the stack.
  struct Run {
    static constexpr size_t kShort = 64;

    explicit Run(std::string_view whole_word) : word(whole_word) {
      symbols.reserve(kShort);
      queue.reserve(2 * kShort);
    }

    void add(TokenId id, size_t begin, size_t end) {
      const auto index = static_cast<int32_t>(symbols.size());
      if (index > 0) symbols.back().next = index;
      symbols.push_back(
          {id, static_cast<uint32_t>(begin), static_cast<uint32_t>(end), index - 1, kNoSymbol, {}});
    }

    std::string_view text(const Symbol& first, const Symbol& last) const {
      return word.substr(first.begin, last.end - first.begin);
    }

    std::string_view word;
    alignas(uint64_t) std::array<std::byte, kShort * (sizeof(Symbol) + 2 * sizeof(uint64_t))> stack;
    std::pmr::monotonic_buffer_resource memory{stack.data(), stack.size()};
    std::pmr::vector<Symbol> symbols{&memory};
    std::pmr::vector<uint64_t> queue{&memory};  // a min-heap of rank << 32 | symbol, some stale
  };

  void index_merges(const StringList& halves) {
    std::vector<bool> stands_in(tokens_.size());  // for a character that is no token
    for (const TokenId id : byte_ids_) {
      if (id != kNoToken) stands_in[id] = true;
    }
    if (options_.unknown != kNoToken) stands_in[options_.unknown] = true;

    merges_.emplace(halves.size() / 2);
    std::string joined;
    for (uint32_t rank = 0; rank < halves.size() / 2; ++rank) {
      const auto id_of = [&](std::string_view token) {
        const TokenId id = tokens_.find(token);
        if (id != kNoToken) return id;
        fail(Fault::bad_input, "merge {} needs the token {}, which is not in the vocabulary", rank,
             excerpt(token));
      };
      const TokenId left = id_of(halves[2 * rank]);
      const TokenId right = id_of(halves[2 * rank + 1]);
      const TokenId result = id_of(joined.assign(halves[2 * rank]).append(halves[2 * rank + 1]));
      if (stands_in[left] || stands_in[right]) {
        fail(Fault::unsupported,
             "merge {} makes {} from a byte token or the unknown token, which is not supported",
             rank, excerpt(joined));
      }
      if (!special_[result]) merges_->set(left, right, {rank, result});
    }
  }

  Merge find_merge(const Run& run, const Symbol& left, const Symbol& right) const {
    if (merges_) return merges_->find(left.id, right.id);
    const TokenId id = tokens_.find(run.text(left, right));
    if (id == kNoToken || special_[id] || ranks_[id] == TokenRanks::kNever) return {};
    return {ranks_[id], id};
  }

  /// Works out how a symbol merges with the next one, and queues that.
  void propose(Run& run, int32_t index) const {
    Symbol& symbol = run.symbols[index];
    symbol.merge =
        symbol.next == kNoSymbol ? Merge{} : find_merge(run, symbol, run.symbols[symbol.next]);
    if (symbol.merge.result == kNoToken) return;
    run.queue.push_back(uint64_t{symbol.merge.rank} << 32 | static_cast<uint32_t>(index));
    std::ranges::push_heap(run.queue, std::greater{});
  }

  void merge_all(Run& run) const {
    for (int32_t index = 0; index < std::ssize(run.symbols); ++index) propose(run, index);
    while (!run.queue.empty()) {
      std::ranges::pop_heap(run.queue, std::greater{});
      const uint32_t rank = run.queue.back() >> 32;
      const auto index = static_cast<int32_t>(run.queue.back());
      run.queue.pop_back();
      Symbol& left = run.symbols[index];
      if (left.merge.result == kNoToken || left.merge.rank != rank) continue;

      Symbol& right = run.symbols[left.next];
      left.id = left.merge.result;
      left.end = right.end;
      left.next = right.next;
      right.merge = {};
      if (left.next != kNoSymbol) run.symbols[left.next].previous = index;
      if (left.previous != kNoSymbol) propose(run, left.previous);
      propose(run, index);
    }
  }

  /// Merges the run, appends its tokens and empties it.
  void finish(Run& run, std::vector<TokenId>& ids) const {
    if (run.symbols.empty()) return;
    merge_all(run);
    for (int32_t index = 0; index != kNoSymbol; index = run.symbols[index].next) {
      const Symbol& symbol = run.symbols[index];
      if (symbol.id != kNoToken) {
        ids.push_back(symbol.id);
      } else {
        stand_in(run.text(symbol, symbol), index > 0, ids);
      }
    }
    run.symbols.clear();
  }

  bool has_byte_tokens(std::string_view character) const {
    return std::ranges::none_of(character,
                                [&](uint8_t byte) { return byte_ids_[byte] == kNoToken; });
  }

  bool is_dropped(std::string_view character) const {
    return options_.drop_unknown && options_.unknown == kNoToken && !has_byte_tokens(character);
  }

  /// Appends what stands for a character that is no token.
  void stand_in(std::string_view character, bool continues_word, std::vector<TokenId>& ids) const {
    if (has_byte_tokens(character)) {
      for (const uint8_t byte : character) ids.push_back(byte_ids_[byte]);
    } else if (options_.unknown == kNoToken) {
      fail(Fault::bad_input, "the vocabulary has no token for {} in the text", excerpt(character));
    } else if (!options_.fuse_unknown || !continues_word || ids.back() != options_.unknown) {
      ids.push_back(options_.unknown);
    }
  }

  TokenTable tokens_;
  BpeOptions options_;
  std::vector<bool> special_;
  Neighbours neighbours_;
  std::array<TokenId, 0x800> character_ids_{};  // of the characters of one and two bytes
  std::array<TokenId, 256> byte_ids_{};
  std::optional<MergeTable> merges_;  // or else `ranks_`
  std::vector<uint32_t> ranks_;
};

}  // namespace

void MergeList::push_line(std::string_view line) {
  if (std::ranges::count(line, ' ') != 1) {
    fail(Fault::bad_input, "merge {} is {}; expected two tokens and one space between them",
         halves.size() / 2, excerpt(line));
  }
  const size_t space = line.find(' ');
  halves.push_back(line.substr(0, space));
  halves.push_back(line.substr(space + 1));
}

std::unique_ptr<WordModel> make_bpe(TokenTable tokens, std::variant<MergeList, TokenRanks> rule,
                                    BpeOptions options) {
  return std::make_unique<Bpe>(std::move(tokens), std::move(rule), std::move(options));
}

}  // namespace quern::tokenizer
