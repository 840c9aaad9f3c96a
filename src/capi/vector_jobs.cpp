// Embedding and reranking.
#include <limits>

#include "capi/job.h"
#include "capi/media.h"

using namespace quern;
using namespace quern::capi;

static_assert(QUERN_MOST_INPUTS <= EmbeddingRequest::kMostInputs);

namespace {

void relay_nothing(Inbox& /*inbox*/, NoUpdate /*update*/) {}

Outcome outcome_of(std::vector<float> values, size_t columns) {
  return {.figures = {.rows = values.size() / columns, .columns = columns},
          .values = std::move(values)};
}

EmbeddingRequest::Input read_input(const quern_input& input, const std::string& name) {
  if (input.media == nullptr) return read_text(input.text, name);
  if (input.text.length > 0)
    fail(Fault::unsupported, "{} has both a text and media: give one", name);
  return read_media(read_struct(input.media, name), name);
}

}  // namespace

quern_status quern_embed(quern_model* model, const quern_input* inputs, size_t count,
                         const quern_embed_options* options, quern_job** job) {
  return start_job(model, options, job, [&](const quern_embed_options& own) {
    EmbeddingRequest request{
        .task = optional_name(own.task),
        .dimensions = read_count(own.dimensions, "dimensions", std::numeric_limits<int>::max()),
        .truncate = own.truncate != 0};
    for (const quern_input& input : read_structs(inputs, count, "inputs")) {
      request.inputs.push_back(read_input(input, fmt::format("input[{}]", request.inputs.size())));
    }
    return start(*model, model->service->embed(request), relay_nothing, [](Embeddings made) {
      return outcome_of(std::move(made.vectors), made.dimensions);
    });
  });
}

quern_status quern_rerank(quern_model* model, quern_string query, const quern_string* documents,
                          size_t count, const quern_rerank_options* options, quern_job** job) {
  return start_job(model, options, job, [&](const quern_rerank_options& own) {
    RerankRequest request{.query = read_text(query, "the query"), .truncate = own.truncate != 0};
    for (const quern_string& document : elements(documents, count, "documents")) {
      request.documents.push_back(
          read_text(document, fmt::format("document {}", request.documents.size() + 1)));
    }
    return start(*model, model->service->rerank(request), relay_nothing,
                 [](Ranking made) { return outcome_of(std::move(made.scores), 1); });
  });
}
