#include "text/tokenizer/pipeline.h"

#include <map>
#include <utility>

#include "base/error.h"

namespace quern::tokenizer {
namespace {

MarkedText slice(const MarkedText& text, const AddedTokens::Segment& segment) {
  MarkedText part;
  part.append(text, segment.begin, segment.end);
  return part;
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline)
      : steps_(std::move(pipeline)),
        raw_tokens_(std::move(steps_.raw_tokens)),
        normalized_tokens_(std::move(steps_.normalized_tokens)) {
    const TokenTable& tokens = steps_.model->tokens();
    for (TokenId id = 0; id < tokens.size(); ++id)
      bytes_.push_back(steps_.spelling.bytes_of(tokens[id]));
    const Spelling added_spelling{.space_mark = steps_.spelling.space_mark};
    for (const AddedToken& token : steps_.added_tokens) {
      bytes_.set(token.id,
                 token.special ? token.spelling : added_spelling.bytes_of(token.spelling));
      if (!token.spelling.empty()) added_ids_[token.spelling] = token.id;
    }
    special_.resize(bytes_.size());
    for (const TokenId id : steps_.special_ids()) special_[id] = true;
    check_in_range(steps_.single);
    check_in_range(steps_.pair);
  }

  std::vector<TokenId> encode(std::string_view text, EncodeOptions options) const override {
    MarkedText marked;
    marked.append(text, options.parse_special);
    std::vector<TokenId> ids;
    encode_raw(marked, ids);
    if (options.add_special) return frame(ids, SIZE_MAX).ids;
    return ids;
  }

  std::vector<TokenId> encode(std::span<const TextPiece> pieces) const override {
    MarkedText marked;
    for (const TextPiece& piece : pieces) marked.append(piece.text, piece.trusted);
    std::vector<TokenId> ids;
    encode_raw(marked, ids);
    return ids;
  }

  FramedTokens frame(std::span<const TokenId> text, size_t limit) const override {
    return fill(steps_.single, text, {}, limit);
  }

  FramedTokens frame(std::span<const TokenId> first, std::span<const TokenId> second,
                     size_t limit) const override {
    if (steps_.pair.empty()) {
      fail(Fault::unsupported, "the model's vocabulary does not say how to join two texts");
    }
    return fill(steps_.pair, first, second, limit);
  }

  std::string_view bytes(TokenId token) const override { return bytes_[token]; }
  bool adds_leading_space() const override { return steps_.adds_leading_space; }
  bool is_special(TokenId token) const override { return in_range(token) && special_[token]; }
  int size() const override { return static_cast<int>(bytes_.size()); }

  std::optional<TokenId> find(std::string_view spelling) const override {
    const auto found = added_ids_.find(spelling);
    return found == added_ids_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  bool in_range(TokenId id) const { return id >= 0 && id < size(); }

  void check_in_range(const Frame& parts) const {
    for (const FramePart& part : parts) {
      if (part.is_text() || in_range(part.id)) continue;
      fail(Fault::bad_input, "token {} is to be put around each text, but there are only {} tokens",
           part.id, size());
    }
  }

  void encode_raw(const MarkedText& text, std::vector<TokenId>& ids) const {
    if (const auto at = find_invalid_utf8(text.view())) {
      fail(Fault::bad_input,
           "the text is not valid UTF-8 at byte {} (0x{:02X}); convert it to UTF-8", *at,
           static_cast<uint8_t>(text.view()[*at]));
    }
    for (const auto& segment : raw_tokens_.cut(text)) {
      if (segment.begin < segment.end) {
        encode_normalized(normalize(slice(text, segment), steps_.normalizers), segment.begin == 0,
                          ids);
      }
      if (segment.token != nullptr) ids.push_back(segment.token->id);
    }
  }

  void encode_normalized(const MarkedText& text, bool first, std::vector<TokenId>& ids) const {
    const WordSink encode_word = [&](Word word) { steps_.model->encode(word.text, ids); };
    for (const auto& [begin, end, token] : normalized_tokens_.cut(text)) {
      const Word plain{text.view().substr(begin, end - begin), first && begin == 0};
      if (begin < end) pre_tokenize(plain, steps_.pre_tokenizers, encode_word);
      if (token != nullptr) ids.push_back(token->id);
    }
  }

  Pipeline steps_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  StringList bytes_;
  std::vector<bool> special_;
  std::map<std::string, TokenId, std::less<>> added_ids_;
};

}  // namespace

std::vector<TokenId> Pipeline::special_ids() const {
  std::vector<TokenId> ids;
  for (const AddedToken& token : added_tokens) {
    if (token.special) ids.push_back(token.id);
  }
  return ids;
}

std::unique_ptr<Tokenizer> make_tokenizer(Pipeline pipeline) {
  return std::make_unique<PipelineTokenizer>(std::move(pipeline));
}

}  // namespace quern::tokenizer
