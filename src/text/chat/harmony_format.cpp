// Harmony prompts, token for token as the openai-harmony library renders them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/chat/formats.h"
#include "text/chat/harmony.h"
#include "text/chat/history.h"
#include "text/chat/reply_grammars.h"
#include "text/chat/tools.h"

namespace quern {
namespace {

std::optional<HarmonyTokens> find_tokens(const Tokenizer& tokenizer) {
  TokenFinder find(tokenizer);
  const HarmonyTokens tokens{.start = find("<|start|>"),
                             .channel = find("<|channel|>"),
                             .constrain = find("<|constrain|>"),
                             .message = find("<|message|>"),
                             .end = find("<|end|>"),
                             .end_of_turn = find("<|return|>"),
                             .call = find("<|call|>")};
  return find.found_all() ? std::optional(tokens) : std::nullopt;
}

/// Harmony has no template, but clients set the level through a template's arguments too.
Reasoning reasoning_of(const Conversation& conversation) {
  const jinja::Dict arguments = template_arguments_of(conversation);
  const jinja::Value* thinks = lookup(arguments, "enable_thinking");
  if (thinks && !thinks->truthy()) return Reasoning::off;
  const jinja::Value* effort = lookup(arguments, "reasoning_effort");
  if (!effort) return conversation.reasoning.value_or(Reasoning::medium);
  for (const Reasoning level : {Reasoning::low, Reasoning::medium, Reasoning::high}) {
    if (equal(*effort, jinja::Text(effort_name(level)))) return level;
  }
  fail(Fault::bad_input, "the template argument reasoning_effort must be low, medium or high");
}

/// Harmony has no level without reasoning, so for `off` the prompt goes past it.
HarmonyOpening opening_of(const Conversation& conversation) {
  const bool answers = conversation.tool_use.choice != ToolChoice::required;
  if (conversation.continues_last) {
    return answers ? HarmonyOpening::answer : HarmonyOpening::after_reasoning;
  }
  if (reasoning_of(conversation) != Reasoning::off) return HarmonyOpening::header;
  return may_call(conversation) ? HarmonyOpening::after_reasoning : HarmonyOpening::answer;
}

/// The model was trained on this exact wording.
std::string system_text(const Conversation& conversation, const std::tm& today) {
  return fmt::format(
      "You are ChatGPT, a large language model trained by OpenAI.\n"
      "Knowledge cutoff: 2024-06\n"
      "Current date: {:04}-{:02}-{:02}\n\n"
      "Reasoning: {}\n\n"
      "# Valid channels: analysis, commentary, final. Channel must be included for every "
      "message.{}",
      today.tm_year + 1900, today.tm_mon + 1, today.tm_mday,
      effort_name(reasoning_of(conversation)),
      may_call(conversation)
          ? "\nCalls to these tools must go to the commentary channel: 'functions'."
          : "");
}

std::string instructions(const Message& message) {
  return "# Instructions\n\n" + message.content;
}

/// Empty if there is nothing to say.
std::string developer_text(const Conversation& conversation, const Message& first) {
  std::vector<std::string> sections;
  if (is_instruction(first)) sections.push_back(instructions(first));
  if (may_call(conversation)) sections.push_back(harmony_tools(conversation.tools));
  if (const auto& format = conversation.response_format) {
    const std::string comment =
        format->description.empty() ? "" : "// " + format->description + "\n";
    sections.push_back(
        fmt::format("# Response Formats\n\n## {}\n\n{}{}", format->name, comment, format->schema));
  }
  return fmt::to_string(fmt::join(sections, "\n\n"));
}

/// A reply that calls a tool, or was cut off while reasoning, has no final message.
bool has_final(const Message& message) {
  return message.role == "assistant" && message.tool_calls.empty() &&
         (!message.content.empty() || message.reasoning.empty());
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

  /// An assistant's message has at most one call. Reasoning is dropped once a final message has
  /// followed it.
  void add_history(std::span<const Message> messages) {
    const auto open_turn = std::find_if(messages.rbegin(), messages.rend(), has_final).base();
    for (auto message = messages.begin(); message != messages.end(); ++message) {
      if (is_instruction(*message)) {
        if (message != messages.begin()) add_message("developer", "", instructions(*message));
      } else if (message->role == "user") {
        add_message(message->name.empty() ? "user" : "user:" + message->name, "", message->content);
      } else if (message->role == "tool") {
        add_result(answered_call(messages, message - messages.begin())->name, message->content);
      } else {
        add_reply(*message, message >= open_turn);
      }
    }
  }

  /// `continued` may be null.
  std::vector<TokenId> open_reply(HarmonyOpening opening, const Message* continued) && {
    const std::string_view text = continued ? std::string_view(continued->content) : "";
    if (continued && !continued->reasoning.empty()) {
      add_message("assistant", "analysis", continued->reasoning);
    }
    if (opening == HarmonyOpening::after_reasoning) {
      add_message("assistant", text.empty() ? "analysis" : "commentary", text);
    }
    add(tokens_.start, "assistant");
    if (opening == HarmonyOpening::answer) {
      add(tokens_.channel, "final");
      add(tokens_.message, text);
    }
    return std::move(prompt_);
  }

 private:
  void add_reply(const Message& message, bool keeps_reasoning) {
    if (has_final(message)) return add_message("assistant", "final", message.content);
    if (keeps_reasoning && !message.reasoning.empty()) {
      add_message("assistant", "analysis", message.reasoning);
    }
    if (!message.content.empty()) add_message("assistant", "commentary", message.content);
    for (const ToolCall& call : message.tool_calls) {
      add(tokens_.start, "assistant");
      add_text(fmt::format(" to={}{}", kFunctions, call.name));
      add(tokens_.channel, "commentary");
      add_text(" ");
      add(tokens_.constrain, "json");
      add(tokens_.message, call.arguments);
      prompt_.push_back(tokens_.call);
    }
  }

  void add_result(std::string_view function, std::string_view text) {
    add(tokens_.start, fmt::format("{}{}", kFunctions, function));
    add_text(" to=assistant");
    add(tokens_.channel, "commentary");
    add(tokens_.message, text);
    prompt_.push_back(tokens_.end);
  }

  void add(TokenId marker, std::string_view text) {
    prompt_.push_back(marker);
    add_text(text);
  }

  void add_text(std::string_view text) {
    const auto ids = tokenizer_.encode(text, {.add_special = false, .parse_special = false});
    prompt_.insert(prompt_.end(), ids.begin(), ids.end());
  }

  const Tokenizer& tokenizer_;
  const HarmonyTokens& tokens_;
  std::vector<TokenId> prompt_;
};

std::vector<TokenId> stop_tokens_of(const TextAssets& assets, const HarmonyTokens& tokens) {
  std::vector<TokenId> stops = assets.stop_tokens;
  // <|end|> closes the reasoning too, so it stops nothing, whatever a converted file says.
  std::erase(stops, tokens.end);
  stops.insert(stops.end(), {tokens.end_of_turn, tokens.call});
  return distinct(std::move(stops));
}

class HarmonyFormat final : public ChatFormat {
 public:
  HarmonyFormat(const TextAssets& assets, const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                Clock clock)
      : tokenizer_(tokenizer),
        tokens_(tokens),
        clock_(clock),
        stop_tokens_(stop_tokens_of(assets, tokens)),
        index_(tokenizer, stop_tokens_) {}

  std::vector<TokenId> render(const Conversation& conversation) const override {
    check_conversation(conversation);
    if (!attached_media(conversation).empty()) {
      fail(Fault::bad_input, "this model's chat format holds only text; leave out the attachments");
    }
    constexpr Abilities kAbilities{.several_calls = false, .user_names = true};
    std::vector<Message> messages = with_names_arranged(conversation.messages, kAbilities);
    messages =
        with_roles_arranged(with_calls_arranged(std::move(messages), kAbilities), kAbilities);
    PromptWriter writer(tokenizer_, tokens_);
    writer.add_message("system", "", system_text(conversation, clock_()));
    if (const std::string text = developer_text(conversation, messages[0]); !text.empty()) {
      writer.add_message("developer", "", text);
    }
    const Message* continued = conversation.continues_last ? &messages.back() : nullptr;
    writer.add_history(std::span(messages).first(messages.size() - (continued ? 1 : 0)));
    return std::move(writer).open_reply(opening_of(conversation), continued);
  }

  std::string render_text(const Conversation& conversation) const override {
    std::string text;
    for (const TokenId token : render(conversation)) text += tokenizer_.bytes(token);
    return text;
  }

  std::unique_ptr<ReplyParser> parser(const Conversation& conversation,
                                      std::span<const TokenId> prompt) const override {
    return harmony_parser(tokenizer_, tokens_, conversation, prompt);
  }

  std::shared_ptr<const Grammar> grammar(const Conversation& conversation,
                                         std::span<const TokenId> /*prompt*/) const override {
    if (conversation.tools.empty() && !conversation.response_format) return nullptr;
    return harmony_grammar(conversation, opening_of(conversation), tokens_, index_);
  }

  /// A reply that may call a tool must be left to choose its next channel, once.
  ReasoningExit reasoning_exit(const Conversation& conversation) const override {
    const auto up_to = [&](HarmonyOpening opening) {
      std::vector<TokenId> closing = PromptWriter(tokenizer_, tokens_).open_reply(opening, nullptr);
      closing.insert(closing.begin(), tokens_.end);
      return closing;
    };
    if (!may_call(conversation)) return {.closing = up_to(HarmonyOpening::answer)};
    return {.closing = up_to(HarmonyOpening::header),
            .last_closing = up_to(HarmonyOpening::answer)};
  }

  std::vector<TokenId> stop_tokens() const override { return stop_tokens_; }

 private:
  const Tokenizer& tokenizer_;
  HarmonyTokens tokens_;
  Clock clock_;
  std::vector<TokenId> stop_tokens_;
  LazyTokenIndex index_;
};

}  // namespace

std::unique_ptr<ChatFormat> harmony_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                           Clock clock) {
  const std::optional<HarmonyTokens> tokens = find_tokens(tokenizer);
  if (!tokens) return nullptr;
  return std::make_unique<HarmonyFormat>(assets, tokenizer, *tokens, clock);
}

}  // namespace quern
