#include "server/api/response_store.h"

#include <utility>

namespace quern::api {
namespace {

int64_t bytes_of(const Chat& chat) {
  constexpr size_t kEntryBytes = 512;  // its nodes, its id and the Chat itself
  size_t bytes = kEntryBytes;
  for (const Message& message : chat.conversation.messages) {
    bytes += sizeof message + message.content.size() + message.reasoning.size() +
             message.tool_call_id.size() + message.name.size();
    for (const ToolCall& call : message.tool_calls) {
      bytes += sizeof call + call.name.size() + call.arguments.size() + call.id.size();
    }
  }
  for (const ChatMedia& media : chat.media) bytes += sizeof media + media.source.bytes().size();
  return static_cast<int64_t>(bytes);
}

}  // namespace

void ResponseStore::put(std::string id, Chat chat) {
  const int64_t bytes = bytes_of(chat);
  if (bytes > capacity_) return;
  const std::scoped_lock lock(mutex_);
  entries_.push_front({std::move(id), std::make_shared<const Chat>(std::move(chat)), bytes});
  by_id_[entries_.front().id] = entries_.begin();
  for (bytes_ += bytes; bytes_ > capacity_; entries_.pop_back()) {
    bytes_ -= entries_.back().bytes;
    by_id_.erase(entries_.back().id);
  }
}

std::shared_ptr<const Chat> ResponseStore::find(std::string_view id) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->chat;
}

}  // namespace quern::api
