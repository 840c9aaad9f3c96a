#include "text/chat/dialect.h"

#include <fmt/format.h>

#include <algorithm>

#include "text/chat/call_reader.h"
#include "text/chat/formats.h"
#include "text/chat/spaces.h"

namespace quern {

std::optional<Gemma4Tokens> find_gemma4_tokens(const Tokenizer& tokenizer) {
  TokenFinder find(tokenizer);
  const Gemma4Tokens tokens{.open_channel = find(kOpenChannel),
                            .close_channel = find(kCloseChannel),
                            .call = {find(kGemma4OpenCall), find(kGemma4CloseCall)},
                            .quote = find(kCallQuoteSpelling),
                            .open_result = find(kGemma4Result)};
  return find.found_all() ? std::optional(tokens) : std::nullopt;
}

Thinking think_tag_of(const Tokenizer& tokenizer, std::span<const TokenId> prompt) {
  std::string tail;
  for (size_t i = prompt.size(); i > 0 && tail.size() < kCloseThink.size(); --i) {
    tail.insert(0, tokenizer.bytes(prompt[i - 1]));
    tail.resize(trim_end(tail).size());
  }
  if (tail.ends_with(kOpenThink)) return Thinking::opened;
  return tail.ends_with(kCloseThink) ? Thinking::closed : Thinking::untouched;
}

Thinking channel_of(const Tokenizer& tokenizer, std::span<const TokenId> prompt) {
  const auto tag = std::find_if(prompt.rbegin(), prompt.rend(),
                                [&](TokenId token) { return tokenizer.is_special(token); });
  const std::string_view spelling = tag == prompt.rend() ? "" : tokenizer.bytes(*tag);
  if (spelling == kOpenChannel) return Thinking::opened;
  return spelling == kCloseChannel ? Thinking::closed : Thinking::untouched;
}

std::vector<std::string> llama3_call_heads(std::string_view name) {
  std::vector<std::string> heads;
  for (const std::string_view space : {" ", ""}) {
    const std::string rest = fmt::format(R"("name":{0}"{1}",{0}"parameters")", space, name);
    heads.push_back("{" + rest);
    heads.push_back(fmt::format(R"({{"type":{0}"function",{0}{1})", space, rest));
  }
  return heads;
}

}  // namespace quern
