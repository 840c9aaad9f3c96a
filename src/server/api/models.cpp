#include <fmt/chrono.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/api/answer.h"

namespace quern::api {
namespace {

/// Checkpoints have no date, so every model has that of the server's start.
const int64_t kCreated = unix_time();

using Flags = std::initializer_list<std::pair<bool, std::string_view>>;

std::vector<std::string_view> names_of(Flags flags) {
  std::vector<std::string_view> names;
  for (const auto& [set, name] : flags) {
    if (set) names.push_back(name);
  }
  return names;
}

JsonObject model_json(const ModelStatus& model, const http::Request& request) {
  const Abilities& can = model.abilities;
  JsonObject json;
  json.add("id", model.name)
      .add("object", "model")
      .add("created", kCreated)
      .add("owned_by", "quern")
      .add("aliases", model.aliases)
      .add("state", to_string(model.state))
      .add("context_length", model.context > 0 ? std::optional(model.context) : std::nullopt)
      .add("input_modalities",
           names_of(
               {{true, "text"}, {can.sees, "image"}, {can.sees, "video"}, {can.hears, "audio"}}))
      .add("output_modalities", names_of({{can.generates, "text"},
                                          {can.embeds, "embedding"},
                                          {can.reranks, "score"},
                                          {can.paints, "image"}}));
  if (can.embeds) json.add("dimensions", model.dimensions);
  if (model.state == ModelState::failed) json.add("error", model.error);
  if (http::dialect_of(request) == http::Dialect::openai) return json;
  const std::chrono::sys_seconds created{std::chrono::seconds(kCreated)};
  return json.add("type", "model")
      .add("display_name", model.name)
      .add("lifecycle", "active")
      .add("created_at", fmt::format("{:%FT%TZ}", created));
}

}  // namespace

void list_models(const Call& call) {
  std::vector<JsonObject> data;
  for (const ModelStatus& model : call.service.models()) {
    if (model.state != ModelState::failed) data.push_back(model_json(model, call.request));
  }
  send_json(call, JsonObject().add("object", "list").add("data", data).add("has_more", false));
}

void show_model(const Call& call) {
  send_json(call, model_json(call.service.model(call.request.tail), call.request));
}

}  // namespace quern::api
