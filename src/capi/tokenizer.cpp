#include "capi/model.h"

struct quern_tokenizer : quern::capi::Counted {
  explicit quern_tokenizer(quern_model& owner)
      : model(quern::capi::share(owner)), vocabulary(owner.service->tokenizer({})) {}

  std::shared_ptr<quern_model> model;
  const quern::Tokenizer& vocabulary;
};

using namespace quern;
using namespace quern::capi;

namespace {

const Tokenizer& vocabulary_of(const quern_tokenizer* tokenizer) {
  return required(tokenizer, "tokenizer").vocabulary;
}

template <typename List, typename Element>
void write_list(const List& list, std::span<Element> room, size_t& whole) {
  std::copy_n(list.begin(), std::min(list.size(), room.size()), room.begin());
  whole = list.size();
}

}  // namespace

void quern_tokenizer_retain(quern_tokenizer* tokenizer) {
  retain(tokenizer);
}

void quern_tokenizer_release(quern_tokenizer* tokenizer) {
  release(tokenizer);
}

quern_status quern_model_tokenizer(quern_model* model, quern_tokenizer** tokenizer) {
  return guarded([&] {
    quern_tokenizer*& made = required(tokenizer, "tokenizer");
    made = new quern_tokenizer(required(model, "model"));
  });
}

quern_status quern_tokenizer_describe(const quern_tokenizer* tokenizer,
                                      quern_tokenizer_info* info) {
  return guarded([&] {
    const Tokenizer& vocabulary = vocabulary_of(tokenizer);
    quern_tokenizer_info counts{.tokens = vocabulary.size()};
    for (TokenId token = 0; token < counts.tokens; ++token) {
      if (vocabulary.is_special(token)) {
        ++counts.special_tokens;
      } else {
        ++(vocabulary.bytes(token).empty() ? counts.unused_tokens : counts.text_tokens);
      }
    }
    write_struct(counts, info, "info");
  });
}

quern_status quern_tokenizer_encode(const quern_tokenizer* tokenizer, quern_string text,
                                    uint32_t flags, quern_token* tokens, size_t capacity,
                                    size_t* count) {
  return guarded([&] {
    check_flags(flags, QUERN_ADD_SPECIAL | QUERN_PARSE_SPECIAL);
    const EncodeOptions options{.add_special = (flags & QUERN_ADD_SPECIAL) != 0,
                                .parse_special = (flags & QUERN_PARSE_SPECIAL) != 0};
    write_list(vocabulary_of(tokenizer).encode(read_text(text, "text"), options),
               elements(tokens, capacity, "tokens"), required(count, "count"));
  });
}

quern_status quern_tokenizer_decode(const quern_tokenizer* tokenizer, const quern_token* tokens,
                                    size_t count, char* bytes, size_t capacity, size_t* length) {
  return guarded([&] {
    const Tokenizer& vocabulary = vocabulary_of(tokenizer);
    // A model may have more logits than its vocabulary has tokens, and those spell nothing.
    const int ids = std::max(vocabulary.size(), tokenizer->model->status.vocabulary);
    std::string text;
    for (const TokenId token : elements(tokens, count, "tokens")) {
      check_token(token, ids);
      text += vocabulary.bytes(token);
    }
    write_list(text, elements(bytes, capacity, "bytes"), required(length, "length"));
  });
}

quern_status quern_tokenizer_find(const quern_tokenizer* tokenizer, const char* spelling,
                                  quern_token* token) {
  return guarded([&] {
    const std::optional<TokenId> found =
        vocabulary_of(tokenizer).find(&required(spelling, "spelling"));
    if (!found) fail(Fault::unsupported, "the vocabulary has no special token {:?}", spelling);
    required(token, "token") = *found;
  });
}
