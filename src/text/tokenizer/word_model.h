#pragma once

#include <string_view>
#include <vector>

#include "text/tokenizer/tables.h"

namespace quern::tokenizer {

/// The step that turns one word into tokens, which tokenizer.json calls the model.
class WordModel {
 public:
  virtual ~WordModel() = default;

  /// Appends to `ids`.
  virtual void encode(std::string_view word, std::vector<TokenId>& ids) const = 0;
  virtual const TokenTable& tokens() const = 0;
};

}  // namespace quern::tokenizer
