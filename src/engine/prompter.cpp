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
  add_missing_placeholders(tokens, media, !tokens.empty() && tokens.front() == bos ? 1 : 0);
  Placements placements = expand_placeholders(tokens, media, *tokenizer_);
  return {std::move(tokens), assets_.stop_tokens, plain_parser(*tokenizer_),
          assets_.suppress_tokens, std::move(placements)};
}

bool Prompter::can_chat() {
  if (!format_) format_ = load_chat_format(assets_, *tokenizer_);
  return format_ != nullptr;
}

void Prompter::require_chat() {
  if (can_chat()) return;
  fail(Fault::unsupported, "{} has no chat template: give it a prompt to continue, with --raw",
       path_.string());
}

Prompt Prompter::chat(const Conversation& conversation, std::span<const MediaItem> media) {
  require_chat();
  Prompt prompt{format_->render(conversation), format_->stop_tokens()};
  prompt.media = expand_placeholders(prompt.tokens, media, *tokenizer_);
  prompt.parser = format_->parser(conversation, prompt.tokens);
  prompt.suppress_tokens = assets_.suppress_tokens;
  return prompt;
}

}  // namespace quern
