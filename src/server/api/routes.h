#pragma once

#include <memory>

#include "engine/service.h"
#include "server/api/api.h"
#include "server/api/fields.h"
#include "server/http/message.h"
#include "server/http/responder.h"

namespace quern::api {

class ResponseStore;

/// One request, and all that its handler may use.
struct Call {
  const http::Request& request;
  const std::shared_ptr<http::Responder>& responder;
  Service& service;
  const Options& options;
  const std::shared_ptr<ResponseStore>& store;
};

// Those that take JSON.
void chat_completions(const Call& call, const Field& body);
void completions(const Call& call, const Field& body);
void responses(const Call& call, const Field& body);
void messages(const Call& call, const Field& body);
void count_tokens(const Call& call, const Field& body);
void embeddings(const Call& call, const Field& body);
void rerank(const Call& call, const Field& body);
void image_generations(const Call& call, const Field& body);
void tokenize(const Call& call, const Field& body);
void detokenize(const Call& call, const Field& body);
void apply_template(const Call& call, const Field& body);

void transcriptions(const Call& call);
void list_models(const Call& call);
void show_model(const Call& call);

}  // namespace quern::api
