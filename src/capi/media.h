#pragma once

#include "capi/boundary.h"
#include "engine/service/requests.h"

namespace quern::capi {

/// `name` stands for it in messages, unless it has a path.
ChatMedia read_media(const quern_media& media, const std::string& name);

}  // namespace quern::capi
