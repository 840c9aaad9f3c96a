#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/api/routes.h"

namespace quern::api {

/// A custom tool takes free text. The model sees a function with this one parameter.
constexpr std::string_view kCustomInput = "input";

/// What a client calls one of the functions that the model sees.
struct ToolIdentity {
  std::string name;
  std::optional<std::string> space;  // its namespace
  bool custom = false;
};

struct ResponsesRequest {
  GenerationRequest generation;
  std::map<std::string, ToolIdentity> tools;  // by the model's name for each
  /// The messages and media without the instructions, if the response is to be stored.
  std::optional<Chat> history;
};

ResponsesRequest read_responses_request(const Call& call, const Field& body);

}  // namespace quern::api
