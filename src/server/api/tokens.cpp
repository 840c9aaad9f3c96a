// What a model's vocabulary and template make of a text, with no inference.
#include <string>
#include <vector>

#include "server/api/chat_request.h"
#include "server/api/choices.h"
#include "server/api/settings.h"
#include "text/tokenizer/utf8.h"

namespace quern::api {
namespace {

JsonObject piece_json(const Tokenizer& vocabulary, TokenId token) {
  const std::string_view bytes = vocabulary.bytes(token);
  JsonObject json;
  json.add("id", token);
  return tokenizer::find_invalid_utf8(bytes) ? json.add("piece", byte_values(bytes))
                                             : json.add("piece", bytes);
}

}  // namespace

void tokenize(const Call& call, const Field& body) {
  const Tokenizer& vocabulary = call.service.tokenizer(body["model"].text_or(""));
  const std::vector<TokenId> tokens = vocabulary.encode(
      body["content"].text(), {.add_special = body["add_special"].flag_or(false),
                               .parse_special = body["parse_special"].flag_or(true)});
  if (!body["with_pieces"].flag_or(false))
    return send_json(call, JsonObject().add("tokens", tokens));
  std::vector<JsonObject> pieces;
  pieces.reserve(tokens.size());
  for (const TokenId token : tokens) pieces.push_back(piece_json(vocabulary, token));
  send_json(call, JsonObject().add("tokens", pieces));
}

void detokenize(const Call& call, const Field& body) {
  const std::string content =
      call.service.detokenize(body["model"].text_or(""), read_token_ids(body["tokens"]));
  send_json(call, JsonObject().add("content", content));
}

void apply_template(const Call& call, const Field& body) {
  const GenerationRequest request = read_chat_request(body, call.options);
  const Conversation& conversation = std::get<Chat>(request.prompts.front()).conversation;
  send_json(call, JsonObject().add("prompt", call.service.render(request.model, conversation)));
}

}  // namespace quern::api
