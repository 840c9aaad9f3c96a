#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text_assets.h"

namespace quern {

struct EncodeOptions {
  bool add_special = true;    // add what the vocabulary puts around a text, such as BOS
  bool parse_special = true;  // a special token's spelling becomes that token
};

/// A piece of a prompt. Special tokens are parsed only in the template's own text, never a user's.
struct TextPiece {
  std::string text;
  bool trusted = false;
};

/// An encoder's input: one text or two, with the special tokens around them.
struct FramedTokens {
  std::vector<TokenId> ids;
  std::vector<TokenId> types;  // of each id; BERT marks the second text with 1
  size_t uncut_size = 0;       // more than `ids.size()` when text was cut off
};

/// Immutable, so threads can share one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual std::vector<TokenId> encode(std::string_view text, EncodeOptions options) const = 0;
  /// The ids of the joined pieces, with nothing added. Words and merges cross piece boundaries.
  virtual std::vector<TokenId> encode(std::span<const TextPiece> pieces) const = 0;

  /// Adds the special tokens to a text that was encoded without them, and cuts its end so that the
  /// whole has at most `limit` tokens.
  virtual FramedTokens frame(std::span<const TokenId> text, size_t limit) const = 0;
  /// The same for a pair, such as a query and a document. The longer text is cut first.
  virtual FramedTokens frame(std::span<const TokenId> first, std::span<const TokenId> second,
                             size_t limit) const = 0;

  /// A token's bytes, which may be part of a character. A special token gives its spelling, and an
  /// id without text gives nothing.
  virtual std::string_view bytes(TokenId token) const = 0;
  /// Whether encoding puts a space before a text, which decoding then takes off.
  virtual bool adds_leading_space() const = 0;
  virtual bool is_special(TokenId token) const = 0;
  /// The special or added token with this spelling.
  virtual std::optional<TokenId> find(std::string_view spelling) const = 0;
  virtual int size() const = 0;
};

/// Null when the source holds no vocabulary.
std::unique_ptr<Tokenizer> load_tokenizer(const VocabularySource& source);

}  // namespace quern
