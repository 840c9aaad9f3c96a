#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "engine/service/requests.h"

namespace quern::api {

/// The conversations that `previous_response_id` can continue. When they take more than the
/// capacity, those that were used longest ago go. Any thread may use it.
class ResponseStore {
 public:
  explicit ResponseStore(int64_t capacity) : capacity_(capacity) {}

  void put(std::string id, Chat chat);
  /// Null if it is not there.
  std::shared_ptr<const Chat> find(std::string_view id);

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<const Chat> chat;
    int64_t bytes = 0;
  };

  int64_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_id_;
  int64_t bytes_ = 0;
};

}  // namespace quern::api
