// Harmony prompts, token for token as the openai-harmony library renders them.
#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/chat/formats.h"
#include "text/chat/harmony.h"

namespace quern {
namespace {

std::optional<HarmonyTokens> find_tokens(const Tokenizer& tokenizer) {
  bool complete = true;
  const auto find = [&](std::string_view spelling) {
    const std::optional<TokenId> token = tokenizer.find(spelling);
    complete &= token.has_value();
    return token.value_or(0);
  };
  const HarmonyTokens tokens{.start = find("<|start|>"),
                             .channel = find("<|channel|>"),
                             .constrain = find("<|constrain|>"),
                             .message = find("<|message|>"),
                             .end = find("<|end|>"),
                             .end_of_turn = find("<|return|>"),
                             .call = find("<|call|>")};
  return complete ? std::optional(tokens) : std::nullopt;
}

/// The model was trained on this exact wording.
std::string system_text(Reasoning reasoning, const std::tm& today) {
  return fmt::format(
      "You are ChatGPT, a large language model trained by OpenAI.\n"
      "Knowledge cutoff: 2024-06\n"
      "Current date: {:04}-{:02}-{:02}\n\n"
      "Reasoning: {}\n\n"
      "# Valid channels: analysis, commentary, final. Channel must be included for every message.",
      today.tm_year + 1900, today.tm_mon + 1, today.tm_mday, effort_name(reasoning));
}

/// A reply that was cut off while reasoning has no final message.
bool has_final(const Message& message) {
  return message.role == "assistant" && (!message.content.empty() || message.reasoning.empty());
}

class PromptWriter {
 public:
  PromptWriter(const Tokenizer& tokenizer, const HarmonyTokens& tokens)
      : tokenizer_(tokenizer), tokens_(tokens) {}

  void add_message(std::string_view author, std::string_view channel, std::string_view text) {
    add(tokens_.start, author);
    if (!channel.empty()) add(tokens_.channel, channel);
    add(tokens_.message, text);
    prompt_.push_back(tokens_.end);
  }

  /// Harmony has no level without reasoning, so `off` starts the final message for the model.
  std::vector<TokenId> open_reply(Reasoning reasoning) && {
    add(tokens_.start, "assistant");
    if (reasoning == Reasoning::off) {
      add(tokens_.channel, "final");
      prompt_.push_back(tokens_.message);
    }
    return std::move(prompt_);
  }

 private:
  void add(TokenId marker, std::string_view text) {
    const auto ids = tokenizer_.encode(text, {.add_special = false, .parse_special = false});
    prompt_.push_back(marker);
    prompt_.insert(prompt_.end(), ids.begin(), ids.end());
  }

  const Tokenizer& tokenizer_;
  const HarmonyTokens& tokens_;
  std::vector<TokenId> prompt_;
};

class HarmonyFormat final : public ChatFormat {
 public:
  HarmonyFormat(const TextAssets& assets, const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                Clock clock)
      : tokenizer_(tokenizer), tokens_(tokens), clock_(clock), stop_tokens_(assets.stop_tokens) {
    // <|end|> closes the reasoning too, so it stops nothing, whatever a converted file says.
    std::erase(stop_tokens_, tokens.end);
    stop_tokens_.insert(stop_tokens_.end(), {tokens.end_of_turn, tokens.call});
  }

  std::vector<TokenId> render(const Conversation& conversation) const override {
    check_conversation(conversation);
    refuse_tools(conversation);
    if (!attached_media(conversation).empty()) {
      fail(Fault::bad_input, "this model's chat format holds only text; leave out the attachments");
    }
    const std::vector<Message>& messages = conversation.messages;
    const Reasoning reasoning = conversation.reasoning.value_or(Reasoning::medium);
    // Reasoning is dropped once a final message has followed it.
    const auto open_turn = std::find_if(messages.rbegin(), messages.rend(), has_final).base();
    PromptWriter writer(tokenizer_, tokens_);
    writer.add_message("system", "", system_text(reasoning, clock_()));
    for (auto message = messages.begin(); message != messages.end(); ++message) {
      if (message->role == "system") {
        writer.add_message("developer", "", "# Instructions\n\n" + message->content);
      } else if (message->role == "user") {
        writer.add_message("user", "", message->content);
      } else if (has_final(*message)) {
        writer.add_message("assistant", "final", message->content);
      } else if (message >= open_turn) {
        writer.add_message("assistant", "analysis", message->reasoning);
      }
    }
    return std::move(writer).open_reply(reasoning);
  }

  std::string render_text(const Conversation& conversation) const override {
    std::string text;
    for (const TokenId token : render(conversation)) text += tokenizer_.bytes(token);
    return text;
  }

  std::shared_ptr<const Grammar> grammar(const Conversation& conversation,
                                         std::span<const TokenId> /*prompt*/) const override {
    if (conversation.response_format) fail(Fault::unsupported, "schemas cannot be enforced");
    return nullptr;
  }

  std::unique_ptr<ReplyParser> parser(const Conversation& /*conversation*/,
                                      std::span<const TokenId> prompt) const override {
    return harmony_parser(tokenizer_, tokens_, prompt);
  }

  std::vector<TokenId> stop_tokens() const override { return distinct(stop_tokens_); }

 private:
  const Tokenizer& tokenizer_;
  HarmonyTokens tokens_;
  Clock clock_;
  std::vector<TokenId> stop_tokens_;
};

}  // namespace

std::unique_ptr<ChatFormat> harmony_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                           Clock clock) {
  const std::optional<HarmonyTokens> tokens = find_tokens(tokenizer);
  if (!tokens) return nullptr;
  return std::make_unique<HarmonyFormat>(assets, tokenizer, *tokens, clock);
}

}  // namespace quern
