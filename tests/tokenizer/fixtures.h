// What tests/oracle/make_tokenizer_fixtures.py records.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace quern::testing {

/// A tokenizer.json, a GGUF file, a folder, or the oracle's .ranks file.
VocabularySource vocabulary_at(const std::filesystem::path& path);

struct TokenizerCase {
  std::string text;
  std::vector<TokenId> ids;
  std::vector<TokenId> plain_ids;  // with special tokens not parsed
};

struct PairCase {
  std::string first;
  std::string second;
  size_t limit;
  std::vector<TokenId> ids;
  std::vector<TokenId> types;
};

std::vector<std::string> style_names();
std::vector<TokenizerCase> cases_of(std::string_view style);
std::vector<PairCase> pairs_of(std::string_view style);
/// What a style's file holds; nothing for a folder.
std::string file_of(std::string_view style);
/// `patch` is a JSON merge patch for a style that is a tokenizer.json.
std::unique_ptr<Tokenizer> load_style(std::string_view style, std::string_view patch = "{}");

}  // namespace quern::testing
