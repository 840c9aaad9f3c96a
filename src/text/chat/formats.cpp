#include "text/chat/formats.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
#include "text/chat/history.h"
#include "text/chat/tools.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

class PlainParser final : public ReplyParser {
 public:
  explicit PlainParser(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  ReplyDelta push(TokenId token) override {
    if (tokenizer_.is_special(token)) return {};
    return {.answer = characters_.push(tokenizer_.bytes(token))};
  }

  ReplyDelta finish() override { return {.answer = characters_.finish()}; }

 private:
  const Tokenizer& tokenizer_;
  Utf8Stream characters_;
};

void check_message(const Message& message, size_t number) {
  const std::string& role = message.role;
  if (!is_instruction(message) && role != "user" && role != "assistant" && role != "tool") {
    fail(Fault::bad_input,
         "message {} has the role {:?}; use system, developer, user, assistant or tool", number,
         role.substr(0, 40));
  }
  const std::vector<Attachment>& attachments = message.attachments;
  if (!std::ranges::is_sorted(attachments, {}, &Attachment::offset) ||
      (!attachments.empty() && attachments.back().offset > message.content.size())) {
    fail(Fault::bad_input, "the attachments of message {} must be in order and within its text",
         number);
  }
}

}  // namespace

std::string_view placeholder_spelling(Medium medium) {
  if (medium == Medium::image) return "<|image|>";
  return medium == Medium::audio ? "<|audio|>" : "<|video|>";
}

std::string_view medium_name(Medium medium) {
  if (medium == Medium::image) return "image";
  return medium == Medium::audio ? "audio" : "video";
}

std::unique_ptr<ChatFormat> load_chat_format(const TextAssets& assets, const Tokenizer& tokenizer) {
  if (auto harmony = harmony_format(assets, tokenizer, local_time)) return harmony;
  if (assets.chat_template.empty()) return nullptr;
  return template_format(assets, tokenizer, local_time);
}

std::unique_ptr<ReplyParser> plain_parser(const Tokenizer& tokenizer) {
  return std::make_unique<PlainParser>(tokenizer);
}

void check_conversation(const Conversation& conversation) {
  if (conversation.messages.empty()) {
    fail(Fault::bad_input, "the conversation is empty; give at least one message");
  }
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    check_message(conversation.messages[i], i + 1);
  }
  const Message& last = conversation.messages.back();
  if (conversation.continues_last && (last.role != "assistant" || !last.tool_calls.empty())) {
    fail(Fault::bad_input, "only an assistant's message without tool calls can be continued");
  }
  check_calls_and_results(conversation.messages);
  check_tool_use(conversation);
}

std::vector<Medium> attached_media(const Conversation& conversation) {
  std::vector<Medium> media;
  for (const Message& message : conversation.messages) {
    for (const Attachment& attachment : message.attachments) media.push_back(attachment.medium);
  }
  return media;
}

std::string_view effort_name(Reasoning reasoning) {
  if (reasoning == Reasoning::high) return "high";
  return reasoning == Reasoning::medium ? "medium" : "low";
}

std::vector<TokenId> distinct(std::vector<TokenId> tokens) {
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

}  // namespace quern
