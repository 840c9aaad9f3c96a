#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>

#include "engine/excerpt.h"
#include "engine/service/requests.h"

namespace quern::hosting {

/// The media that came last, by their bytes. Clients send a chat's pictures again with every turn;
/// this way each is decoded, and goes through its tower, once. Threads can share it.
class MediaCache {
 public:
  static constexpr int64_t kMostBytes = 256 << 20;

  std::optional<MediaItem> find(const ChatMedia& media);
  /// A soft token will take `token_bytes`.
  void keep(const ChatMedia& media, const MediaItem& item, int64_t token_bytes);

 private:
  struct Entry {
    ChatMedia media;
    MediaItem item;
    int64_t bytes = 0;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the last used first
  int64_t bytes_ = 0;
};

}  // namespace quern::hosting
