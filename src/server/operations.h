// What those who run a server see of it.
#pragma once

#include <functional>
#include <string_view>

#include "engine/service.h"
#include "server/http/site.h"

namespace quern {

/// Takes one line, on any thread.
using Log = std::function<void(std::string_view)>;

/// Adds /health, /metrics and /status, and has each request counted and, unless `log` is empty,
/// logged. The routes need the service for as long as the server runs.
void add_operations(http::Site& site, const Service& service, Log log);

}  // namespace quern
