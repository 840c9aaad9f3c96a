#pragma once

#include "engine/service/requests.h"
#include "server/api/api.h"
#include "server/api/fields.h"

namespace quern::api {

/// All that a body of Anthropic's Messages API puts into the prompt.
Chat read_messages_chat(const Field& body, const Options& options);

}  // namespace quern::api
