#pragma once

#include "engine/service/requests.h"
#include "server/api/api.h"
#include "server/api/fields.h"

namespace quern::api {

/// The body of a chat completion. The result has one prompt, which is a Chat.
GenerationRequest read_chat_request(const Field& body, const Options& options);

}  // namespace quern::api
