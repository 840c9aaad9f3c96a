#include "engine/service/prompt_maker.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <span>

#include "engine/service/refusal.h"

namespace quern::hosting {
namespace {

// Once turns are being dropped, the reply gets up to this part of the context.
constexpr int kReplyShare = 4;

// A small file can hold a picture of kMostPixels, so the process decodes only two at once.
class DecodingPermit {
 public:
  DecodingPermit() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [] { return left_ > 0; });
    --left_;
  }
  ~DecodingPermit() {
    const std::lock_guard lock(mutex_);
    ++left_;
    returned_.notify_one();
  }
  DecodingPermit(const DecodingPermit&) = delete;
  DecodingPermit& operator=(const DecodingPermit&) = delete;

 private:
  static inline std::mutex mutex_;
  static inline std::condition_variable returned_;
  static inline int left_ = 2;
};

size_t attachments_in(std::span<const Message> messages) {
  size_t count = 0;
  for (const Message& message : messages) count += message.attachments.size();
  return count;
}

// The messages before which old turns could end. A turn starts with a user's message.
std::vector<size_t> later_turns(const std::vector<Message>& messages, size_t first_turn) {
  std::vector<size_t> starts;
  for (size_t index = first_turn + 1; index < messages.size(); ++index) {
    if (messages[index].role == "user") starts.push_back(index);
  }
  return starts;
}

Chat without_messages(Chat chat, size_t first, size_t end) {
  std::vector<Message>& messages = chat.conversation.messages;
  const auto media_before = [&](size_t message) {
    return chat.media.begin() + attachments_in(std::span(messages).first(message));
  };
  chat.media.erase(media_before(first), media_before(end));
  messages.erase(messages.begin() + first, messages.begin() + end);
  return chat;
}

int64_t soft_token_bytes(const Towers& towers, Medium medium) {
  const Graph& graph = medium == Medium::audio ? towers.audio->graph : towers.vision->graph;
  return graph.values[graph.output].width * int64_t{sizeof(float)};
}

}  // namespace

PromptMaker::Made PromptMaker::make(const PromptSource& source,
                                    const GenerationRequest& request) const {
  if (const auto* text = std::get_if<std::string>(&source)) return {fitting(prompter_.raw(*text))};
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&source)) {
    return {fitting(prompter_.of_tokens(*ids))};
  }
  if (const auto* laid_out = std::get_if<Passage>(&source)) {
    Prompt prompt = prompter_.of_tokens(laid_out->tokens);
    prompt.media = laid_out->media;
    prompt.added_tokens = laid_out->added_tokens;
    prompt.drawn_tokens = laid_out->drawn_tokens;
    return {fitting(std::move(prompt))};
  }
  if (request.echo) fail(Fault::usage, "only a text or ids can be echoed, not a chat");
  const Chat& whole = std::get<Chat>(source);
  std::optional<Chat> shortened;
  if (request.drop_old_turns && !fits(whole, model_.context())) {
    shortened = latest_turns(whole, request.max_tokens);
  }
  const Chat& kept = shortened ? *shortened : whole;
  Prompt prompt = fitting(chat(kept));
  prompt.grammar = grammar(kept.conversation, prompt);
  const size_t dropped = whole.conversation.messages.size() - kept.conversation.messages.size();
  return {std::move(prompt), static_cast<int>(dropped)};
}

Prompt PromptMaker::fitting(Prompt prompt) const {
  const int64_t length = std::ssize(prompt.tokens);
  if (length > model_.context()) throw ContextOverflow(length, model_.context());
  return prompt;
}

void PromptMaker::require_chat() const {
  if (blaming(BadPart::Part::model, [&] { return prompter_.can_chat(); })) return;
  refuse_model(name_, "chat, since it has no template: give it a text to continue");
}

void PromptMaker::require_sense(Medium medium) const {
  const Towers& towers = model_.network().towers;
  if (medium == Medium::audio ? towers.audio.has_value() : towers.vision.has_value()) return;
  refuse_model(name_, medium == Medium::audio ? "take sound" : "take pictures or video");
}

// On an error, the tools alone tell whether they are at fault.
std::shared_ptr<const Grammar> PromptMaker::grammar(const Conversation& conversation,
                                                    const Prompt& prompt) const try {
  return prompter_.grammar(conversation, prompt);
} catch (const Error& error) {
  Conversation tools_alone = conversation;
  tools_alone.response_format.reset();
  blaming(BadPart::Part::tools, [&] { return prompter_.grammar(tools_alone, prompt); });
  throw BadPart(BadPart::Part::response_format, error);
}

Prompt PromptMaker::chat(const Chat& chat) const {
  require_chat();
  if (const size_t count = attachments_in(chat.conversation.messages); count != chat.media.size()) {
    fail(Fault::usage, "the messages have {} attachments but come with {} media", count,
         chat.media.size());
  }
  return prompter_.chat_without_grammar(chat.conversation, read_all(chat.media));
}

Passage PromptMaker::passage(std::string_view text, std::span<const ChatMedia> media) const {
  Prompt prompt = prompter_.raw(text, read_all(media));
  return {std::move(prompt.tokens), std::move(prompt.media), prompt.added_tokens};
}

std::vector<MediaItem> PromptMaker::read_all(std::span<const ChatMedia> all) const {
  std::vector<MediaItem> items;
  int64_t tokens = 0;
  for (const ChatMedia& media : all) {
    for (const auto& excerpt : items.emplace_back(read(media)).excerpts) tokens += excerpt->tokens;
    if (tokens <= model_.context()) continue;
    fail(Fault::context_overflow,
         "the media up to {} have {} tokens but the context holds {}: send fewer",
         media.source.name(), tokens, model_.context());
  }
  return items;
}

MediaItem PromptMaker::read(const ChatMedia& media) const {
  require_sense(media.medium);
  if (std::optional<MediaItem> known = media_.find(media)) return std::move(*known);
  const Towers& towers = model_.network().towers;
  const DecodingPermit permit;
  MediaItem item = read_media(media.source, media.medium, towers,
                              {.most_tokens = model_.context(), .detail = media.detail});
  media_.keep(media, item, soft_token_bytes(towers, media.medium));
  return item;
}

bool PromptMaker::fits(const Chat& candidate, int most_tokens) const try {
  return std::ssize(chat(candidate).tokens) <= most_tokens;
} catch (const Error& error) {
  if (error.fault() != Fault::context_overflow) throw;
  return false;
}

Chat PromptMaker::latest_turns(const Chat& whole, std::optional<int> max_tokens) const {
  const std::vector<Message>& messages = whole.conversation.messages;
  const auto instructs = [](const Message& message) {
    return message.role == "system" || message.role == "developer";
  };
  const size_t first = std::ranges::find_if_not(messages, instructs) - messages.begin();
  const std::vector<size_t> starts = later_turns(messages, first);
  if (starts.empty()) return whole;
  const int context = model_.context();
  const int room = context - std::clamp(max_tokens.value_or(context), 0, context / kReplyShare);
  const size_t kept = *std::partition_point(starts.begin(), starts.end() - 1, [&](size_t start) {
    return !fits(without_messages(whole, first, start), room);
  });
  return without_messages(whole, first, kept);
}

}  // namespace quern::hosting
