#include "server/api/api.h"

#include <memory>
#include <string>
#include <utility>

#include "server/api/errors.h"
#include "server/api/response_store.h"
#include "server/api/routes.h"

namespace quern::api {
namespace {

struct JsonRoute {
  const char* path;
  void (*handle)(const Call&, const Field&);
  const char* subject;  // the field that is at fault when no other is named
};

constexpr JsonRoute kJsonRoutes[] = {
    {"/v1/chat/completions", chat_completions, "messages"},
    {"/v1/completions", completions, "prompt"},
    {"/v1/responses", responses, "input"},
    {"/v1/messages", messages, "messages"},
    {"/v1/messages/count_tokens", count_tokens, "messages"},
    {"/v1/embeddings", embeddings, "input"},
    {"/v1/rerank", rerank, "documents"},
    {"/rerank", rerank, "documents"},
    {"/v1/images/generations", image_generations, "prompt"},
    {"/tokenize", tokenize, "content"},
    {"/detokenize", detokenize, "tokens"},
    {"/apply-template", apply_template, "messages"},
};

struct Shared {
  Service& service;
  Options options;
  std::shared_ptr<ResponseStore> store = std::make_shared<ResponseStore>(options.stored_bytes);
};

http::Handler handler(std::shared_ptr<const Shared> shared, const char* subject,
                      std::function<void(const Call&)> handle) {
  return [shared = std::move(shared), subject, handle = std::move(handle)](
             const http::Request& request, const std::shared_ptr<http::Responder>& responder) {
    try {
      handle({request, responder, shared->service, shared->options, shared->store});
    } catch (const Error&) {
      throw refusal_of(std::current_exception(), request, subject);
    }
  };
}

}  // namespace

void add_api_routes(http::Router& router, Service& service, Options options) {
  const auto shared = std::make_shared<const Shared>(service, std::move(options));
  for (const JsonRoute& route : kJsonRoutes) {
    router.post(route.path, handler(shared, route.subject, [&route](const Call& call) {
                  const Document body(call.request.body);
                  route.handle(call, body.root());
                }));
  }
  router.post("/v1/audio/transcriptions", handler(shared, "file", transcriptions));
  router.get("/v1/models", handler(shared, "model", list_models), http::RouteKind::status);
  router.get("/v1/models/*", handler(shared, "model", show_model), http::RouteKind::status);
}

}  // namespace quern::api
