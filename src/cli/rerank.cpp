#include <algorithm>
#include <functional>
#include <numeric>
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

struct Documents {
  std::vector<std::string> texts;
  std::vector<int64_t> lines;  // empty unless they come from a file
};

Documents documents_of(const RerankCommand& command) {
  if (!command.corpus.file) {
    if (command.documents.empty()) fail(Fault::usage, "rerank needs a DOCUMENT or --file");
    return {.texts = command.documents};
  }
  if (!command.documents.empty()) fail(Fault::usage, "give either documents or --file, not both");
  InputFile file(*command.corpus.file);
  CorpusReader corpus(file, command.corpus.options);
  Documents documents;
  while (auto row = corpus.next()) {
    documents.texts.push_back(std::move(row->text));
    documents.lines.push_back(row->line);
  }
  for (const std::string& line : corpus.notes()) note(line);
  return documents;
}

/// The best first, and equals in their own order.
std::vector<size_t> ranking(const std::vector<float>& scores, std::optional<int> top) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  if (top && std::cmp_less(*top, order.size())) order.resize(*top);
  return order;
}

void print_result(const Documents& documents, size_t index, float score, bool json) {
  std::string text = documents.texts[index];
  if (!json) {
    std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    return print_line(fmt::format("{:.6f}\t{}\t{}", score, index, text));
  }
  JsonObject object;
  object.add("index", index);
  if (!documents.lines.empty()) object.add("line", documents.lines[index]);
  print_line(object.add("score", score).add("text", text).text());
}

}  // namespace

void execute(const RerankCommand& command) {
  const Documents documents = documents_of(command);
  const auto embedder = plan_embedder(command.model);
  const std::vector<float> scores = embedder->rerank(
      command.query, documents.texts, command.truncate ? Overflow::truncate : Overflow::refuse);
  for (const size_t index : ranking(scores, command.top)) {
    print_result(documents, index, scores[index], command.json);
  }
}

}  // namespace quern::cli
