// Every kind of vocabulary is read into the same steps, which one tokenizer runs.
#pragma once

#include <memory>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/frame.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/word_model.h"

namespace quern::tokenizer {

/// The steps of encoding, in order.
struct Pipeline {
  std::vector<AddedToken> raw_tokens;  // looked for in the text as given
  std::vector<Normalizer> normalizers;
  std::vector<AddedToken> normalized_tokens;  // looked for afterwards, by their normalized spelling
  std::vector<PreTokenizer> pre_tokenizers;
  std::unique_ptr<WordModel> model;
  Frame single{{FramePart::kFirstText}};
  Frame pair;  // empty when the vocabulary does not say

  /// Every added token as it is written. One without a spelling has an id and no text.
  std::vector<AddedToken> added_tokens;
  Spelling spelling;
  bool adds_leading_space = false;

  std::vector<TokenId> special_ids() const;
};

std::unique_ptr<Tokenizer> make_tokenizer(Pipeline pipeline);

Pipeline read_pipeline(const TokenizerFile& file);
Pipeline read_pipeline(const WordPieceFile& file);
Pipeline read_pipeline(const GgufVocabulary& vocabulary);
Pipeline read_pipeline(const RankedVocabulary& vocabulary);

Pipeline bert_pipeline(TokenTable tokens, const BertSettings& settings);
void frame_as_bert(TokenId start, TokenId separator, Pipeline& pipeline);

}  // namespace quern::tokenizer
