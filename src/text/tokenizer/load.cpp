#include "base/error.h"
#include "text/tokenizer.h"
#include "text/tokenizer/pipeline.h"

namespace quern {
namespace {

template <typename Source>
std::unique_ptr<Tokenizer> load(const Source& source, std::string_view name) {
  try {
    return tokenizer::make_tokenizer(tokenizer::read_pipeline(source));
  } catch (const Error& error) {
    if (error.fault() == Fault::io) throw;  // names its file already
    fail(error.fault(), "{}: {}", name, error.what());
  }
}

}  // namespace

std::unique_ptr<Tokenizer> load_tokenizer(const VocabularySource& source) {
  if (const auto* file = std::get_if<TokenizerFile>(&source))
    return load(*file, file->path.string());
  if (const auto* file = std::get_if<WordPieceFile>(&source))
    return load(*file, file->path.string());
  if (const auto* gguf = std::get_if<GgufVocabulary>(&source))
    return load(*gguf, "GGUF vocabulary");
  if (const auto* ranked = std::get_if<RankedVocabulary>(&source))
    return load(*ranked, "ranked vocabulary");
  return nullptr;
}

}  // namespace quern
