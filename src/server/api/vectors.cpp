// Embeddings and reranking.
#include <bit>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/api/answer.h"
#include "server/api/base64.h"
#include "server/api/settings.h"

namespace quern::api {
namespace {

static_assert(std::endian::native == std::endian::little, "base64 vectors are little-endian");

/// With `truncate`, the reply lists the entries that were cut.
template <typename Result>
class VectorAnswer : public JobAnswer<NoUpdate, Result> {
 protected:
  VectorAnswer(const Call& call, const Field& body)
      : JobAnswer<NoUpdate, Result>(call, false), truncates_(body["truncate"].flag_or(false)) {}

  void send_list(std::string_view key, const std::vector<JsonObject>& entries,
                 const Result& result) {
    const int64_t tokens = this->prompt_tokens();
    JsonObject json;
    json.add("object", "list")
        .add("model", this->model())
        .add(key, entries)
        .add("usage", JsonObject().add("prompt_tokens", tokens).add("total_tokens", tokens));
    if (truncates_) json.add("truncated", result.truncated);
    this->send(json.text());
  }

 private:
  bool truncates_;
};

class EmbeddingAnswer final : public VectorAnswer<Embeddings> {
 public:
  EmbeddingAnswer(const Call& call, const Field& body)
      : VectorAnswer(call, body),
        base64_(body["encoding_format"].one_of({"float", "base64"}) == "base64") {}

 private:
  void on_done(const Embeddings& embeddings) override {
    std::vector<JsonObject> data;
    for (size_t at = 0; at < embeddings.vectors.size(); at += embeddings.dimensions) {
      const auto vector = std::span(embeddings.vectors).subspan(at, embeddings.dimensions);
      JsonObject entry;
      entry.add("object", "embedding").add("index", data.size());
      if (base64_) {
        entry.add("embedding", encode_base64({reinterpret_cast<const char*>(vector.data()),
                                              vector.size_bytes()}));
      } else {
        entry.add("embedding", std::vector(vector.begin(), vector.end()));
      }
      data.push_back(std::move(entry));
    }
    send_list("data", data, embeddings);
  }

  bool base64_;
};

class RerankAnswer final : public VectorAnswer<Ranking> {
 public:
  RerankAnswer(const Call& call, const Field& body, const RerankRequest& request)
      : VectorAnswer(call, body),
        top_(body["top_n"].optional_integer(1).value_or(Field::kAnyCount)) {
    if (body["return_documents"].flag_or(true)) documents_ = request.documents;
  }

 private:
  void on_done(const Ranking& ranking) override {
    std::vector<JsonObject> results;
    for (const int index : ranking.order) {
      if (std::ssize(results) == top_) break;
      JsonObject& result = results.emplace_back();
      result.add("index", index).add("relevance_score", ranking.scores[index]);
      if (!documents_.empty()) result.add("document", JsonObject().add("text", documents_[index]));
    }
    send_list("results", results, ranking);
  }

  int top_;
  std::vector<std::string> documents_;  // if they are to be returned
};

std::string some_text(const Field& field) {
  if (field.text().empty()) field.refuse("is empty");
  return std::string(field.text());
}

EmbeddingRequest::Input read_input(const Field& input) {
  if (input.is_string()) return some_text(input);
  std::vector<TokenId> tokens = read_token_ids(input);
  if (tokens.empty()) input.refuse("is empty");
  return tokens;
}

}  // namespace

void embeddings(const Call& call, const Field& body) {
  const auto answer = std::make_shared<EmbeddingAnswer>(call, body);
  EmbeddingRequest request{.model = std::string(body["model"].text_or("")),
                           .task = body["prompt_name"].optional_text(),
                           .dimensions = body["dimensions"].optional_integer(1),
                           .truncate = body["truncate"].flag_or(false)};
  for (const Field& input : texts_or_ids(body["input"], EmbeddingRequest::kMostInputs)) {
    request.inputs.push_back(read_input(input));
  }
  answer->follow(call.service.embed(request));
}

void rerank(const Call& call, const Field& body) {
  RerankRequest request{.model = std::string(body["model"].text_or("")),
                        .query = some_text(body["query"]),
                        .truncate = body["truncate"].flag_or(false)};
  for (const Field& document : body["documents"].some_items(EmbeddingRequest::kMostInputs)) {
    request.documents.push_back(some_text(document.is_object() ? document["text"] : document));
  }
  const auto answer = std::make_shared<RerankAnswer>(call, body, request);
  answer->follow(call.service.rerank(request));
}

}  // namespace quern::api
