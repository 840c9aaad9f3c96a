// Vocabularies that list BERT's tokens and leave its rules unsaid.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/word_piece.h"

namespace quern::tokenizer {
namespace {

/// Line n holds the token n.
TokenTable read_lines(std::string_view text) {
  if (const auto at = find_invalid_utf8(text)) {
    fail(Fault::bad_input, "not valid UTF-8 at byte {}", *at);
  }
  if (std::ranges::count(text, '\n') >= kMostTokens) {
    fail(Fault::bad_input, "there are more than {} lines", kMostTokens - 1);
  }
  StringList tokens;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    tokens.push_back(line.ends_with('\r') ? line.substr(0, line.size() - 1) : line);
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
  return TokenTable(std::move(tokens));
}

}  // namespace

void frame_as_bert(TokenId start, TokenId separator, Pipeline& pipeline) {
  pipeline.single = {{start}, {FramePart::kFirstText}, {separator}};
  pipeline.pair = pipeline.single;
  pipeline.pair.insert(pipeline.pair.end(), {{FramePart::kSecondText, 1}, {separator, 1}});
}

Pipeline bert_pipeline(TokenTable tokens, const BertSettings& settings) {
  const auto id_of = [&](const std::string& token) {
    const TokenId id = tokens.find(token);
    if (id != kNoToken) return id;
    fail(Fault::bad_input, "the special token {} is not in the vocabulary", excerpt(token));
  };
  const WordPieceOptions options{.unknown = settings.unknown};
  Pipeline pipeline{.normalizers = bert_normalizers(true, settings),
                    .pre_tokenizers = {split_as_bert()},
                    .spelling = {.continuation = options.continuation},
                    .adds_leading_space = true};
  frame_as_bert(id_of(settings.start), id_of(settings.separator), pipeline);
  for (const std::string& token :
       {settings.unknown, settings.start, settings.separator, settings.padding, settings.mask}) {
    const TokenId id = tokens.find(token);
    if (id == kNoToken) continue;
    pipeline.added_tokens.push_back({.spelling = token, .id = id, .special = true});
  }
  pipeline.raw_tokens = pipeline.added_tokens;
  pipeline.model = make_word_piece(std::move(tokens), options);
  return pipeline;
}

Pipeline read_pipeline(const WordPieceFile& file) {
  return bert_pipeline(read_lines(TextFile(file.path, kLargestVocabularyFile).text()),
                       file.settings);
}

}  // namespace quern::tokenizer
