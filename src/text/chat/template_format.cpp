// A chat format driven by the checkpoint's Jinja template.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "text/chat/chat_template.h"
#include "text/chat/reply_grammars.h"
#include "text/chat/tools.h"
#include "text/jinja/characters.h"

namespace quern {
namespace {

using jinja::Text;

void check_placeholders(std::vector<TokenId> prompt, const std::vector<TokenId>& placeholders) {
  const std::vector<TokenId> kinds = distinct(placeholders);
  std::erase_if(prompt, [&](TokenId token) { return !std::ranges::binary_search(kinds, token); });
  if (prompt == placeholders) return;
  fail(Fault::bad_input,
       "the chat template drops or moves attachments: it wrote {} placeholders for {}; attach "
       "them to a user's message, and use a template that takes media",
       prompt.size(), placeholders.size());
}

/// Many checkpoints, GGUF files above all, list only an end-of-text token that their chat tuning
/// never produces. So the special token that the template puts after an answer stops too.
std::optional<TokenId> end_of_turn(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  for (const TokenId token : tokenizer.encode(chat_template.end_of_turn().pieces())) {
    if (tokenizer.is_special(token)) return token;
    if (!jinja::without_leading_space(tokenizer.bytes(token)).empty()) break;
  }
  return std::nullopt;
}

Dialect dialect_of(const ChatTemplate& chat_template, const TextAssets& assets,
                   const Tokenizer& tokenizer) {
  const std::optional<Gemma4Tokens> gemma4 = find_gemma4_tokens(tokenizer);
  Dialect dialect{.calls = chat_template.call_syntax(gemma4.has_value()),
                  .thinks = chat_template.mentions(kCloseThink) || tokenizer.find(kCloseThink)};
  TokenFinder find(tokenizer);
  const CallTags tags{find(kOpenCall), find(kCloseCall)};
  if (dialect.calls == CallSyntax::tagged && find.found_all()) dialect.tags = tags;

  std::vector<TokenId> stops = assets.stop_tokens;
  if (gemma4) stops.push_back(gemma4->open_result);
  for (const std::optional<TokenId> token :
       {tokenizer.find(assets.eos_token), end_of_turn(chat_template, tokenizer),
        dialect.calls == CallSyntax::llama3 ? tokenizer.find("<|eom_id|>") : std::nullopt}) {
    if (token) stops.push_back(*token);
  }
  dialect.stop_tokens = distinct(std::move(stops));
  return dialect;
}

/// Qwen3's tags for tools are tokens but not special ones, so the tokenizer would find them in a
/// user's text too. Encoding it in two parts, cut inside the tag, keeps it text.
std::vector<TokenId> encode_guarding_tags(const Tokenizer& tokenizer, const Text& text) {
  std::vector<TokenId> tokens;
  size_t encoded = 0;
  const auto encode_up_to = [&](size_t end) {
    const std::vector<TokenId> part = tokenizer.encode(text.slice(encoded, end).pieces());
    tokens.insert(tokens.end(), part.begin(), part.end());
    encoded = end;
  };
  const std::string_view view = text.view();
  for (size_t at = view.find('<'); at != Text::kEnd; at = view.find('<', at + 1)) {
    for (const std::string_view tag : {kOpenCall, kCloseCall, kOpenResult, kCloseResult}) {
      if (view.substr(at).starts_with(tag) && !text.trusted_at(at)) encode_up_to(at + 1);
    }
  }
  encode_up_to(text.size());
  return tokens;
}

class TemplateFormat final : public ChatFormat {
 public:
  TemplateFormat(const TextAssets& assets, const Tokenizer& tokenizer, Clock clock)
      : tokenizer_(tokenizer),
        template_(assets, clock),
        dialect_(dialect_of(template_, assets, tokenizer)),
        abilities_(template_.abilities(dialect_.calls)),
        index_(tokenizer, marks()) {}

  /// The template alone decides on BOS: the tokenizer adds nothing, so it is never doubled.
  std::vector<TokenId> render(const Conversation& conversation) const override {
    const Text text = prompt_text(conversation);
    const std::vector<TokenId> placeholders = placeholders_for(conversation);
    std::vector<TokenId> prompt = dialect_.tags && uses_tools(conversation)
                                      ? encode_guarding_tags(tokenizer_, text)
                                      : tokenizer_.encode(text.pieces());
    check_placeholders(prompt, placeholders);
    return prompt;
  }

  std::string render_text(const Conversation& conversation) const override {
    return std::string(prompt_text(conversation).view());
  }

  std::unique_ptr<ReplyParser> parser(const Conversation& conversation,
                                      std::span<const TokenId> prompt) const override {
    if (auto channels = channel_parser(tokenizer_, dialect_, conversation, prompt)) return channels;
    return think_parser(tokenizer_, dialect_, conversation, prompt);
  }

  std::shared_ptr<const Grammar> grammar(const Conversation& conversation,
                                         std::span<const TokenId> prompt) const override {
    // Calls that are only text need no forbidding: they would not be read as calls.
    const bool has_call_tokens = dialect_.tags || dialect_.calls == CallSyntax::gemma4;
    const bool limits_calls =
        has_call_tokens ? !conversation.tools.empty() : may_call(conversation);
    if (!limits_calls && !conversation.response_format) return nullptr;
    if (const std::optional<Gemma4Tokens> tokens = find_gemma4_tokens(tokenizer_)) {
      return gemma4_grammar(conversation, channel_of(tokenizer_, prompt), *tokens,
                            dialect_.stop_tokens, index_);
    }
    return think_grammar(conversation, think_tag_of(tokenizer_, prompt), dialect_, tokenizer_,
                         index_);
  }

  ReasoningExit reasoning_exit(const Conversation& /*conversation*/) const override {
    if (const std::optional<TokenId> close = tokenizer_.find(kCloseChannel)) {
      return {.closing = {*close}, .reopening = tokenizer_.find(kOpenChannel)};
    }
    auto closing = tokenizer_.encode(fmt::format("\n{}", kCloseThink), {.add_special = false});
    if (closing.empty()) fail(Fault::unsupported, "the vocabulary cannot spell {}", kCloseThink);
    return {.closing = std::move(closing)};
  }

  std::vector<TokenId> stop_tokens() const override { return dialect_.stop_tokens; }

 private:
  std::vector<TokenId> marks() const {
    std::vector<TokenId> tokens = dialect_.stop_tokens;
    if (dialect_.tags) tokens.insert(tokens.end(), {dialect_.tags->open, dialect_.tags->close});
    return tokens;
  }

  Conversation reshaped(Conversation conversation) const {
    if (dialect_.calls == CallSyntax::unknown && uses_tools(conversation)) {
      fail(Fault::unsupported,
           "the chat template drops tools, calls or results, or writes calls unlike Gemma 4, Qwen3 "
           "and Llama 3; use another template, or leave out the tools");
    }
    if (!may_call(conversation)) conversation.tools.clear();
    std::vector<Message>& messages = conversation.messages;
    if (const auto& format = conversation.response_format; format && !format->description.empty()) {
      add_instruction(messages, format->description);
    }
    messages = with_names_arranged(std::move(messages), abilities_);
    messages = with_calls_arranged(std::move(messages), abilities_);
    if (dialect_.calls == CallSyntax::described) {
      messages = with_tools_in_words(std::move(messages), std::exchange(conversation.tools, {}));
    }
    messages = with_roles_arranged(std::move(messages), abilities_);
    return conversation;
  }

  Text prompt_text(const Conversation& given) const {
    check_conversation(given);
    Conversation conversation = reshaped(given);
    if (!conversation.continues_last) return template_.expand(conversation, true);
    // The prompt ends at this word, which also keeps the template from trimming the message.
    constexpr std::string_view kHere = "CONTINUED_FROM_HERE";
    conversation.messages.back().content += kHere;
    const Text text = template_.expand(conversation, false);
    const size_t end = text.view().rfind(kHere);
    if (end == Text::kEnd) {
      fail(Fault::unsupported,
           "the chat template drops the last message, so it cannot be continued");
    }
    return text.slice(0, end);
  }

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

  const Tokenizer& tokenizer_;
  ChatTemplate template_;
  Dialect dialect_;
  Abilities abilities_;
  LazyTokenIndex index_;
};

}  // namespace

std::unique_ptr<ChatFormat> template_format(const TextAssets& assets, const Tokenizer& tokenizer,
                                            Clock clock) {
  return std::make_unique<TemplateFormat>(assets, tokenizer, clock);
}

}  // namespace quern
