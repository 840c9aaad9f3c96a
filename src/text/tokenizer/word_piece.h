// BERT's WordPiece: from the start of a word, keep taking the longest token that fits.
#pragma once

#include <memory>
#include <string>

#include "text/tokenizer/word_model.h"

namespace quern::tokenizer {

struct WordPieceOptions {
  std::string unknown = "[UNK]";    // stands for a whole word that cannot be spelled
  std::string continuation = "##";  // begins the tokens that go on with a word
  size_t longest_word = 100;        // in characters; a longer one is unknown
};

std::unique_ptr<WordModel> make_word_piece(TokenTable tokens, const WordPieceOptions& options);

}  // namespace quern::tokenizer
