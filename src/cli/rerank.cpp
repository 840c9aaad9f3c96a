#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

struct Document {
  std::string text;
  std::optional<int64_t> line;  // if it comes from a file
  size_t index = 0;
  float score = 0;
};

/// Scores documents a block at a time, and keeps only those that may yet be shown.
class Ranker {
 public:
  explicit Ranker(const RerankCommand& command)
      : command_(command), embedder_(plan_embedder(command.model)) {}

  void add(std::string text, std::optional<int64_t> line = {}) {
    constexpr size_t kBlock = 2048;
    texts_.push_back(std::move(text));
    kept_.push_back({.line = line, .index = count_++});
    if (texts_.size() == kBlock) score_block();
  }

  /// The best first, and equals in their own order.
  std::vector<Document> finish() && {
    if (!texts_.empty()) score_block();
    std::ranges::sort(kept_, is_better);
    return std::move(kept_);
  }

 private:
  static bool is_better(const Document& a, const Document& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  }

  void score_block() {
    const Overflow overflow = command_.truncate ? Overflow::truncate : Overflow::refuse;
    const std::vector<float> scores =
        embedder_->rerank(command_.query, texts_, overflow, count_ - texts_.size());
    for (size_t at = 0; Document& document : std::span(kept_).last(texts_.size())) {
      document.score = scores[at];
      document.text = std::move(texts_[at++]);
    }
    texts_.clear();
    if (!command_.top || std::ssize(kept_) <= *command_.top) return;
    std::ranges::nth_element(kept_, kept_.begin() + *command_.top, is_better);
    kept_.resize(*command_.top);
  }

  const RerankCommand& command_;
  std::unique_ptr<Embedder> embedder_;
  std::vector<Document> kept_;
  std::vector<std::string> texts_;  // of the last of those, which have no score yet
  size_t count_ = 0;
};

std::vector<Document> rank_arguments(const RerankCommand& command) {
  if (command.documents.empty()) fail(Fault::usage, "rerank needs a DOCUMENT or --file");
  Ranker ranker(command);
  for (const std::string& text : command.documents) ranker.add(text);
  return std::move(ranker).finish();
}

std::vector<Document> rank_file(const RerankCommand& command, const std::string& path) {
  if (!command.documents.empty()) fail(Fault::usage, "give either documents or --file, not both");
  InputFile file(path);
  CorpusReader corpus(file, command.corpus.options);
  Ranker ranker(command);
  while (auto row = corpus.next()) ranker.add(std::move(row->text), row->line);
  for (const std::string& line : corpus.notes()) note(line);
  return std::move(ranker).finish();
}

void print_result(Document document, bool json) {
  if (!json) {
    const auto is_separator = [](char c) { return c == '\n' || c == '\r' || c == '\t'; };
    std::ranges::replace_if(document.text, is_separator, ' ');
    return print_line(fmt::format("{:.6f}\t{}\t{}", document.score, document.index, document.text));
  }
  JsonObject object;
  object.add("index", document.index);
  if (document.line) object.add("line", *document.line);
  print_line(object.add("score", document.score).add("text", document.text).text());
}

}  // namespace

void execute(const RerankCommand& command) {
  const std::optional<std::string>& file = command.corpus.file;
  for (Document& document : file ? rank_file(command, *file) : rank_arguments(command)) {
    print_result(std::move(document), command.json);
  }
}

}  // namespace quern::cli
