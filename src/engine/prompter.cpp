#include "engine/prompter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/checkpoint.h"

namespace quern {
namespace {

void add_missing_placeholders(std::vector<TokenId>& tokens, std::span<const MediaItem> media,
                              int64_t text_start) {
  const std::vector<TokenId> written = tokens;
  for (const MediaItem& item : media) {
    if (std::ranges::find(written, item.placeholder()) != written.end()) continue;
    tokens.insert(item.medium == Medium::audio ? tokens.end() : tokens.begin() + text_start++,
                  item.placeholder());
  }
}

}  // namespace

Message user_message(std::string_view text, std::span<const MediaItem> media) {
  Message message{"user"};
  for (const MediaItem& item : media) {
    if (item.medium != Medium::audio) message.attach(item.medium);
  }
  message.content = text;
  for (const MediaItem& item : media) {
    if (item.medium == Medium::audio) message.attach(item.medium);
  }
  return message;
}

Prompter::Prompter(const std::filesystem::path& path)
    : path_(path), assets_(open_text_assets(path)), tokenizer_(load_tokenizer(assets_.vocabulary)) {
  if (!tokenizer_) {
    fail(Fault::unsupported,
         "{} has no vocabulary, so it cannot take text: put the model's tokenizer.json with it",
         path.string());
  }
  assets_.vocabulary = std::monostate();  // the tokenizer has its own copy
}

Prompt Prompter::raw(std::string_view text, std::span<const MediaItem> media) const {
  std::vector<TokenId> tokens = tokenizer_->encode(text, {});
  const std::optional<TokenId> bos = tokenizer_->find(assets_.bos_token);
  if (bos && assets_.needs_bos) {
    const auto rest = std::ranges::find_if(tokens, [&](TokenId token) { return token != *bos; });
    tokens.insert(tokens.erase(tokens.begin(), rest), *bos);
  }
  const bool is_added = !tokens.empty() && tokenizer_->is_special(tokens.front()) &&
                        !text.starts_with(tokenizer_->bytes(tokens.front()));
  add_missing_placeholders(tokens, media, !tokens.empty() && tokens.front() == bos ? 1 : 0);
  Prompt prompt = of_tokens(std::move(tokens));
  prompt.media = expand_placeholders(prompt.tokens, media, *tokenizer_);
  prompt.added_tokens = is_added ? 1 : 0;
  return prompt;
}

Prompt Prompter::of_tokens(std::vector<TokenId> tokens) const {
  return {.tokens = std::move(tokens),
          .stop_tokens = assets_.stop_tokens,
          .make_parser = [this] { return plain_parser(*tokenizer_); },
          .suppress_tokens = assets_.suppress_tokens,
          .tokenizer = tokenizer_.get()};
}

bool Prompter::can_chat() const {
  const std::lock_guard lock(format_mutex_);
  if (!format_) format_ = load_chat_format(assets_, *tokenizer_);
  return format_ != nullptr;
}

void Prompter::require_chat() const {
  if (can_chat()) return;
  fail(Fault::unsupported, "{} has no chat template: give it a prompt to continue, with --raw",
       path_.string());
}

const ChatFormat& Prompter::format() const {
  require_chat();
  return *format_;
}

Prompt Prompter::chat(const Conversation& conversation, std::span<const MediaItem> media) const {
  Prompt prompt = chat_without_grammar(conversation, media);
  prompt.grammar = grammar(conversation, prompt);
  return prompt;
}

Prompt Prompter::chat_without_grammar(const Conversation& conversation,
                                      std::span<const MediaItem> media) const {
  const ChatFormat& chat_format = format();
  Prompt prompt = of_tokens(chat_format.render(conversation));
  prompt.stop_tokens = chat_format.stop_tokens();
  prompt.make_parser = [&chat_format, conversation, tokens = prompt.tokens] {
    return chat_format.parser(conversation, tokens);
  };
  prompt.media = expand_placeholders(prompt.tokens, media, *tokenizer_);
  if (const std::optional<int> budget = conversation.reasoning_budget) {
    prompt.reasoning_budget = {*budget, chat_format.reasoning_exit(conversation)};
  }
  return prompt;
}

std::shared_ptr<const Grammar> Prompter::grammar(const Conversation& conversation,
                                                 const Prompt& prompt) const {
  return format().grammar(conversation, prompt.tokens);
}

std::string Prompter::render(const Conversation& conversation) const {
  return format().render_text(conversation);
}

}  // namespace quern
