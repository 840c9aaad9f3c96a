#include "tokenizer/fixtures.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using Json = nlohmann::json;

const std::filesystem::path kFolder = "tests/fixtures/tokenizers";

/// The texts, then one line for each style.
std::vector<std::string> recorded_lines() {
  std::ifstream file(kFolder / "expected.jsonl");
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  if (lines.size() < 2) throw std::runtime_error("run the tests in the root of the checkout");
  return lines;
}

/// The name leads each line, which spares parsing all of them.
std::string name_in(const std::string& line) {
  const size_t begin = std::string_view(R"({"name":")").size();
  return line.substr(begin, line.find('"', begin) - begin);
}

Json record_of(std::string_view style) {
  for (const std::string& line : recorded_lines()) {
    if (name_in(line) == style) return Json::parse(line);
  }
  throw std::invalid_argument("no such style");
}

RankedVocabulary read_ranks(const std::filesystem::path& path) {
  const Json stored = Json::parse(read_file(path));
  RankedVocabulary vocabulary{.pattern = stored["pattern"],
                              .special_tokens = stored["special_tokens"]};
  for (const std::vector<uint8_t> bytes : stored["tokens"]) {
    vocabulary.tokens.emplace_back(bytes.begin(), bytes.end());
  }
  return vocabulary;
}

}  // namespace

VocabularySource vocabulary_at(const std::filesystem::path& path) {
  if (path.extension() == ".gguf" || is_directory(path)) return open_text_assets(path).vocabulary;
  if (path.extension() == ".ranks") return read_ranks(path);
  return TokenizerFile{path};
}

std::vector<std::string> style_names() {
  const std::vector<std::string> lines = recorded_lines();
  std::vector<std::string> names;
  for (size_t i = 1; i < lines.size(); ++i) names.push_back(name_in(lines[i]));
  return names;
}

std::vector<TokenizerCase> cases_of(std::string_view style) {
  const Json texts = Json::parse(recorded_lines().front());
  const Json record = record_of(style);
  std::vector<TokenizerCase> cases;
  for (size_t i = 0; i < texts.size(); ++i) {
    const Json& ids = record["ids"].at(i);
    const Json& plain = record["plain_ids"].at(i);
    cases.push_back({texts[i], ids, plain.is_null() ? ids : plain});
  }
  return cases;
}

std::vector<PairCase> pairs_of(std::string_view style) {
  std::vector<PairCase> cases;
  const Json record = record_of(style);
  for (const Json& pair : record["pairs"]) {
    cases.push_back({pair["first"], pair["second"], pair["limit"], pair["ids"], pair["types"]});
  }
  return cases;
}

std::string file_of(std::string_view style) {
  const Json record = record_of(style);
  const std::filesystem::path file = kFolder / record["file"].get<std::string>();
  if (record["patch"].is_null()) return is_directory(file) ? "" : read_file(file);
  Json document = Json::parse(read_file(file));
  document.merge_patch(record["patch"]);
  return document.dump();
}

std::unique_ptr<Tokenizer> load_style(std::string_view style, std::string_view patch) {
  const Json record = record_of(style);
  const std::filesystem::path file = kFolder / record["file"].get<std::string>();
  if (record["patch"].is_null()) return load_tokenizer(vocabulary_at(file));
  Json document = Json::parse(file_of(style));
  document.merge_patch(Json::parse(patch));
  const TemporaryFolder folder;
  return load_tokenizer(TokenizerFile{folder.write("tokenizer.json", document.dump())});
}

}  // namespace quern::testing
