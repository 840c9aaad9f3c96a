#include "text/chat/formats.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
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

}  // namespace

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
    const std::string& role = conversation.messages[i].role;
    if (role == "system" || role == "user" || role == "assistant") continue;
    fail(Fault::bad_input, "message {} has the role {:?}; use system, user or assistant", i + 1,
         role.substr(0, 40));
  }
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
