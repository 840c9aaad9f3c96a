// A chat format driven by the checkpoint's Jinja template.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/chat/formats.h"
#include "text/chat/tools.h"
#include "text/jinja/characters.h"
#include "text/jinja/template.h"

namespace quern {
namespace {

using jinja::Dict;
using jinja::Text;

/// A string, or with attachments a list of parts such as {"type": "image"}.
jinja::Value content_of(const Message& message) {
  const Text text(message.content, false);
  if (message.attachments.empty()) return text;
  jinja::List parts;
  size_t written = 0;
  const auto write_up_to = [&](size_t end) {
    if (end == written) return;
    push(parts, Dict{{Text("type"), Text("text")}, {Text("text"), text.slice(written, end)}});
    written = end;
  };
  for (const auto& [medium, offset] : message.attachments) {
    write_up_to(offset);
    push(parts, Dict{{Text("type"), Text(medium_name(medium))}});
  }
  write_up_to(text.size());
  return parts;
}

Dict message_fields(std::span<const Message> messages, size_t index) {
  const Message& message = messages[index];
  // The role is one of four known words, and some templates spell a token with it: <|user|>.
  Dict fields{{Text("role"), Text(message.role)}, {Text("content"), content_of(message)}};
  if (!message.tool_calls.empty()) fields.emplace_back(Text("tool_calls"), calls_of(message));
  if (message.role == "tool") {
    fields.emplace_back(Text("name"), Text(answered_call(messages, index)->name, false));
    fields.emplace_back(Text("tool_call_id"), Text(message.tool_call_id, false));
  }
  if (message.reasoning.empty()) return fields;
  const jinja::Value reasoning = Text(message.reasoning, false);
  for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
    fields.emplace_back(Text(name), reasoning);  // templates disagree on the name
  }
  return fields;
}

void check_placeholders(std::vector<TokenId> prompt, const std::vector<TokenId>& placeholders) {
  const std::vector<TokenId> kinds = distinct(placeholders);
  std::erase_if(prompt, [&](TokenId token) { return !std::ranges::binary_search(kinds, token); });
  if (prompt == placeholders) return;
  fail(Fault::bad_input,
       "the chat template drops or moves attachments: it wrote {} placeholders for {}; attach "
       "them to a user's message, and use a template that takes media",
       prompt.size(), placeholders.size());
}

class TemplateFormat final : public ChatFormat {
 public:
  TemplateFormat(const TextAssets& assets, const Tokenizer& tokenizer, Clock clock)
      : tokenizer_(tokenizer),
        clock_(clock),
        source_(assets.chat_template),
        bos_token_(assets.bos_token),
        eos_token_(assets.eos_token) {
    std::vector<TokenId> stops = assets.stop_tokens;
    for (const std::optional<TokenId> token :
         {tokenizer.find(eos_token_), end_of_turn(), token_awaiting_results(tokenizer)}) {
      if (token) stops.push_back(*token);
    }
    stop_tokens_ = distinct(std::move(stops));
  }

  /// The template alone decides on BOS: the tokenizer adds nothing, so it is never doubled.
  std::vector<TokenId> render(const Conversation& conversation) const override {
    check_conversation(conversation);
    if (!token_awaiting_results(tokenizer_)) refuse_tools(conversation);
    if (uses_tools(conversation)) check_writes_tools();
    const std::vector<TokenId> placeholders = placeholders_for(conversation);
    std::vector<TokenId> prompt = tokenizer_.encode(expand(conversation, true).pieces());
    check_placeholders(prompt, placeholders);
    return prompt;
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
    if (auto channels = channel_parser(tokenizer_, prompt, stop_tokens_)) return channels;
    return think_parser(tokenizer_, prompt, stop_tokens_);
  }

  std::vector<TokenId> stop_tokens() const override { return stop_tokens_; }

 private:
  std::vector<TokenId> placeholders_for(const Conversation& conversation) const {
    std::vector<TokenId> placeholders;
    for (const Medium medium : attached_media(conversation)) {
      const std::optional<TokenId> token = tokenizer_.find(placeholder_spelling(medium));
      if (!token) {
        fail(Fault::bad_input, "this model takes no {}: its vocabulary lacks the token {}",
             medium_name(medium), placeholder_spelling(medium));
      }
      placeholders.push_back(*token);
    }
    return placeholders;
  }

  Text expand(const Conversation& conversation, bool add_generation_prompt) const {
    jinja::List messages;
    for (size_t i = 0; i < conversation.messages.size(); ++i) {
      push(messages, message_fields(conversation.messages, i));
    }
    Dict variables{{Text("messages"), std::move(messages)},
                   {Text("add_generation_prompt"), add_generation_prompt},
                   {Text("bos_token"), Text(bos_token_)},
                   {Text("eos_token"), Text(eos_token_)},
                   {Text("tools"), declarations_of(conversation.tools)},
                   {Text("documents"), jinja::None{}}};
    if (const std::optional<Reasoning> reasoning = conversation.reasoning) {
      const bool thinks = reasoning != Reasoning::off;
      variables.emplace_back(Text("enable_thinking"), thinks);
      if (thinks) variables.emplace_back(Text("reasoning_effort"), Text(effort_name(*reasoning)));
    }
    return jinja::render(source_, variables, clock_());
  }

  void check_writes_tools() const {
    const Text text =
        expand({.messages = {{"user", "A probe."},
                             {.role = "assistant", .tool_calls = {{"f", R"({"probe_key": 1})"}}},
                             {"tool", "probe_result"}},
                .tools = {{R"({"name": "f", "description": "probe_tool"})"}}},
               true);
    for (const char* part : {"probe_tool", "probe_key", "probe_result"}) {
      if (text.view().find(part) != Text::kEnd) continue;
      fail(Fault::unsupported,
           "the chat template drops tools, calls or results; use one that takes them, or leave out "
           "the tools");
    }
  }

  /// The special token that the template puts after an answer. Many checkpoints, GGUF files above
  /// all, list only an end-of-text token that their chat tuning never produces.
  std::optional<TokenId> end_of_turn() const {
    constexpr std::string_view kAnswer = "The probe's answer.";
    Text text;
    try {
      text = expand({{{"user", "A probe."}, {"assistant", std::string(kAnswer)}}}, false);
    } catch (const Error&) {
      return std::nullopt;  // A broken template is reported when a chat needs it, not at load.
    }
    const size_t answer = text.view().rfind(kAnswer);
    if (answer == Text::kEnd) return std::nullopt;
    for (const TokenId token : tokenizer_.encode(text.slice(answer + kAnswer.size()).pieces())) {
      if (tokenizer_.is_special(token)) return token;
      if (!jinja::without_leading_space(tokenizer_.bytes(token)).empty()) break;
    }
    return std::nullopt;
  }

  const Tokenizer& tokenizer_;
  Clock clock_;
  std::string source_;
  std::string bos_token_;
  std::string eos_token_;
  std::vector<TokenId> stop_tokens_;
};

}  // namespace

std::unique_ptr<ChatFormat> template_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                            Clock clock) {
  return std::make_unique<TemplateFormat>(assets, tokenizer, clock);
}

}  // namespace quern
