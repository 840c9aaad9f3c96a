#include "engine/service/media_cache.h"

#include <algorithm>
#include <cstring>

namespace quern::hosting {
namespace {

// A search goes through all of them.
constexpr size_t kMostEntries = 256;

bool same_bytes(std::span<const uint8_t> left, std::span<const uint8_t> right) {
  return left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size()) == 0;
}

int64_t content_bytes(const Excerpt& excerpt) {
  if (excerpt.is_picture()) return std::ssize(std::get<Picture>(excerpt.content).pixels);
  return std::ssize(std::get<Samples>(excerpt.content)) * int64_t{sizeof(float)};
}

}  // namespace

std::optional<MediaItem> MediaCache::find(const ChatMedia& media) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.media.medium == media.medium && entry.media.detail == media.detail &&
           same_bytes(entry.media.source.bytes(), media.source.bytes());
  });
  if (found == entries_.end()) return {};
  entries_.splice(entries_.begin(), entries_, found);
  return found->item;
}

void MediaCache::keep(const ChatMedia& media, const MediaItem& item, int64_t token_bytes) {
  if (!media.source.file().empty()) return;  // its mapped bytes would change with the file
  int64_t bytes = std::ssize(media.source.bytes());
  for (const std::shared_ptr<Excerpt>& excerpt : item.excerpts) {
    bytes += content_bytes(*excerpt) + excerpt->tokens * token_bytes;
  }
  if (bytes > kMostBytes) return;
  const std::lock_guard lock(mutex_);
  entries_.push_front({media, item, bytes});
  bytes_ += bytes;
  while (bytes_ > kMostBytes || entries_.size() > kMostEntries) {
    bytes_ -= entries_.back().bytes;
    entries_.pop_back();
  }
}

}  // namespace quern::hosting
