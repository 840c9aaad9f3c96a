// What all connections share.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "server/http/access.h"
#include "server/http/exchange.h"
#include "server/http/limits.h"
#include "server/http/router.h"

namespace quern::http {

/// What a server serves, and to whom.
struct Site {
  Router router;
  Access access;
  Limits limits;
  /// Called on the thread that ends an answer, which a handler may do after the server has gone.
  std::function<void(const Outcome&)> record = [](const Outcome&) {};
};

/// A site as it runs.
struct LiveSite : Site {
  using Task = std::function<void()>;

  std::function<void(Task)> on_network;
  std::function<void(Task)> on_worker;
  std::atomic<bool> draining = false;
  std::atomic<int64_t> body_bytes = 0;  // of requests that no handler has finished with
};

}  // namespace quern::http
