#include "server/operations.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/resident_memory.h"
#include "base/stopwatch.h"
#include "server/http/error.h"
#include "server/metrics.h"

namespace quern {
namespace {

using Json = nlohmann::ordered_json;

std::string_view word_for(Health health) {
  return health == Health::serving ? "ok" : to_string(health);
}

http::Response health_response(Health health) {
  Json json = {{"status", word_for(health)}};
  if (health == Health::serving) return {.body = json.dump()};
  const char* why = health == Health::loading    ? "a model is loading"
                    : health == Health::draining ? "the server is shutting down"
                                                 : "every model has failed";
  http::Response response = http::error_response({503, why}, {});
  json.update(Json::parse(response.body));
  response.body = json.dump();
  return response;
}

Json json_of(const ModelStatus& model) {
  const ModelStatistics& statistics = model.statistics;
  const int64_t pages = std::max<int64_t>(statistics.pages, 1);
  return {{"id", model.name},
          {"state", to_string(model.state)},
          {"progress", model.progress},
          {"error", model.error.empty() ? Json() : Json(model.error)},
          {"device", model.device},
          {"running", statistics.running},
          {"queued", statistics.queued},
          {"memory_bytes", model.footprint.total()},
          {"cache_bytes", model.footprint.cache},
          {"cache_used_bytes", model.footprint.cache / pages * statistics.pages_in_use},
          {"prompt_tokens", statistics.prompt_tokens},
          {"cached_tokens", statistics.cached_tokens},
          {"generated_tokens", statistics.generated_tokens}};
}

http::Response status_response(const Service& service, double uptime) {
  Json json = {{"status", word_for(service.health())},
               {"uptime_s", uptime},
               {"host_memory_bytes", resident_host_memory()},
               {"memory_budget_bytes", service.memory().budget},
               {"models", Json::array()}};
  for (const ModelStatus& model : service.models()) json["models"].push_back(json_of(model));
  return {.body = json.dump(-1, ' ', false, Json::error_handler_t::replace),
          .headers = {{"Cache-Control", "no-store"}}};
}

std::string log_line(const http::Outcome& outcome) {
  std::string line =
      fmt::format("{} {} {} {:.3f}s", outcome.id, outcome.route.empty() ? "-" : outcome.route,
                  outcome.status, outcome.seconds);
  if (!outcome.work) return line;
  const http::Work& work = *outcome.work;
  line += fmt::format(" model={} prompt={} cached={} generated={}", work.model, work.prompt_tokens,
                      work.cached_tokens, work.generated_tokens);
  for (const auto& [name, seconds] : {std::pair{"first_token", work.first_token_seconds},
                                      {"per_token", work.seconds_per_token}}) {
    if (seconds) line += fmt::format(" {}={:.1f}ms", name, *seconds * 1000);
  }
  return line;
}

}  // namespace

void add_operations(http::Site& site, const Service& service, Log log) {
  const auto metrics = std::make_shared<Metrics>();
  site.record = [metrics, log = std::move(log)](const http::Outcome& outcome) {
    metrics->count(outcome);
    if (log && !outcome.routine) log(log_line(outcome));
  };

  const auto add = [&](const char* path, http::RouteKind kind,
                       const std::function<http::Response()>& answer) {
    site.router.get(
        path, [answer](const http::Request&, const auto& responder) { responder->send(answer()); },
        kind);
  };
  add("/health", http::RouteKind::open, [&service] { return health_response(service.health()); });
  add("/status", http::RouteKind::status,
      [&service, uptime = Stopwatch()] { return status_response(service, uptime.seconds()); });
  add("/metrics", http::RouteKind::status, [&service, metrics] {
    return http::Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                          .body = metrics->text(service.models(), service.memory())};
  });
}

}  // namespace quern
