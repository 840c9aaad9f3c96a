#include "engine/prompter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/checkpoint.h"

namespace quern {

Prompter::Prompter(const std::filesystem::path& path)
    : path_(path), assets_(open_text_assets(path)), tokenizer_(load_tokenizer(assets_.vocabulary)) {
  if (!tokenizer_) {
    fail(Fault::unsupported,
         "{} has no vocabulary, so it cannot take text: put the model's tokenizer.json with it",
         path.string());
  }
  assets_.vocabulary = std::monostate();  // the tokenizer has its own copy
}

Prompt Prompter::raw(std::string_view text) const {
  std::vector<TokenId> tokens = tokenizer_->encode(text, {});
  if (const auto bos = tokenizer_->find(assets_.bos_token); bos && assets_.needs_bos) {
    const auto rest = std::ranges::find_if(tokens, [&](TokenId token) { return token != *bos; });
    tokens.insert(tokens.erase(tokens.begin(), rest), *bos);
  }
  return {std::move(tokens), assets_.stop_tokens, plain_parser(*tokenizer_),
          assets_.suppress_tokens};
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

Prompt Prompter::chat(const Conversation& conversation) {
  require_chat();
  Prompt prompt{format_->render(conversation), format_->stop_tokens()};
  prompt.parser = format_->parser(prompt.tokens);
  prompt.suppress_tokens = assets_.suppress_tokens;
  return prompt;
}

}  // namespace quern
