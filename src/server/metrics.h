// The text that Prometheus scrapes.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "engine/service/status.h"
#include "server/http/exchange.h"

namespace quern {

/// Counts requests. The service keeps all other figures. For any thread.
class Metrics {
 public:
  void count(const http::Outcome& outcome);
  std::string text(const std::vector<ModelStatus>& models, const MemoryStatus& memory) const;

 private:
  using Labels = std::tuple<std::string, std::string, int>;  // model, route, status

  mutable std::mutex mutex_;
  std::map<Labels, int64_t> requests_;
};

}  // namespace quern
