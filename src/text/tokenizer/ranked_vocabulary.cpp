// tiktoken's vocabularies: byte strings whose id is their rank.
#include <numeric>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pipeline.h"

namespace quern::tokenizer {

Pipeline read_pipeline(const RankedVocabulary& vocabulary) {
  if (vocabulary.tokens.empty()) fail(Fault::bad_input, "there are no tokens");
  if (vocabulary.pattern.empty()) fail(Fault::bad_input, "there is no pattern to split text with");

  Pipeline pipeline;
  auto id = static_cast<TokenId>(vocabulary.tokens.size());
  for (const std::string& spelling : vocabulary.special_tokens) {
    if (find_invalid_utf8(spelling))
      fail(Fault::bad_input, "special token {} is not valid UTF-8", id);
    pipeline.added_tokens.push_back({.spelling = spelling, .id = id++, .special = true});
  }
  pipeline.raw_tokens = pipeline.added_tokens;
  pipeline.pre_tokenizers = {split(Regex(vocabulary.pattern, Regex::Syntax::rust)), spell_bytes()};
  pipeline.spelling.byte_level = true;

  StringList tokens;
  for (const std::string& token : vocabulary.tokens) tokens.push_back(to_byte_level(token));
  TokenRanks ranks{std::vector<uint32_t>(tokens.size())};
  std::iota(ranks.of_token.begin(), ranks.of_token.end(), 0);
  pipeline.model = make_bpe(TokenTable(std::move(tokens)), std::move(ranks), {.whole_words = true});
  return pipeline;
}

}  // namespace quern::tokenizer
