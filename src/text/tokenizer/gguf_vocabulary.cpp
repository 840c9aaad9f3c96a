// GGUF keeps a vocabulary's tokens but only the name of its rules.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pipeline.h"

namespace quern::tokenizer {
namespace {

enum class TokenType : int32_t { normal = 1, unknown, control, user_defined, unused, byte };

constexpr std::string_view kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";

/// Words, groups of `digits`, symbols with the `trailing` characters after them, and white space.
PreTokenizer split_words(std::string_view word, std::string_view digits,
                         std::string_view trailing) {
  return split(
      Regex(fmt::format(R"({}|\p{{N}}{}| ?[^\s\p{{L}}\p{{N}}]+[{}]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                        word, digits, trailing),
            Regex::Syntax::oniguruma));
}

PreTokenizer split_as_llama3(std::string_view digits) {
  return split_words(fmt::format(R"({}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+)", kContraction), digits,
                     R"(\r\n)");
}

/// Words also break where lower case turns to upper.
PreTokenizer split_as_o200k(std::string_view word_ending, std::string_view digits) {
  constexpr std::string_view kLead = R"([^\r\n\p{L}\p{N}]?)";
  constexpr std::string_view kUpper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kLower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  return split_words(
      fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}", kLead, kUpper, kLower, word_ending), digits,
      R"(\r\n/)");
}

/// The parts of a tokenizer.json that tokenizer.ggml.pre stands for.
struct Family {
  std::vector<PreTokenizer> splits;
  bool nfc = false;
  bool whole_words = false;
  bool adds_bos = false;  // unless the file says
};

Family family_named(std::string_view name) {
  if (name == "gpt-2") return {.splits = {split_as_gpt2()}};
  if (name == "smollm") return {.splits = {split_digits(true), split_as_gpt2()}};
  if (name == "qwen2") return {.splits = {split_as_llama3("")}, .nfc = true};
  if (name == "llama-bpe" || name == "llama3" || name == "llama-v3") {
    return {.splits = {split_as_llama3("{1,3}")}, .whole_words = true, .adds_bos = true};
  }
  if (name == "gpt-4o") {
    return {.splits = {split_as_o200k(fmt::format("{}?", kContraction), "{1,3}")},
            .whole_words = true};
  }
  if (name == "tekken")
    return {.splits = {split_as_o200k("", "")}, .whole_words = true, .adds_bos = true};
  if (name == "default" || name.empty()) {
    const auto at = [](const char* pattern) { return split({pattern, Regex::Syntax::oniguruma}); };
    return {
        .splits = {at(R"([\p{P}$+<=>^~|]+)"), split_as_gpt2(), at(R"(\p{N}+)"), at("[0-9]{3}")}};
  }
  fail(Fault::unsupported,
       "tokenizer.ggml.pre is {}; supported are default, gpt-2, gpt-4o, llama-bpe, qwen2, smollm "
       "and tekken",
       excerpt(name));
}

TokenType type_of(const GgufVocabulary& vocabulary, TokenId id) {
  return vocabulary.token_types.empty() ? TokenType::normal
                                        : static_cast<TokenType>(vocabulary.token_types[id]);
}

void check_length(std::string_view key, size_t length, size_t tokens) {
  if (length == tokens) return;
  fail(Fault::bad_input, "tokenizer.ggml.{} has {} entries for {} tokens", key, length, tokens);
}

/// Gives the tokens of the word model, and lists the added ones in `pipeline`.
TokenTable read_tokens(const GgufVocabulary& vocabulary, Pipeline& pipeline) {
  const size_t count = vocabulary.tokens.size();
  if (count == 0) fail(Fault::bad_input, "tokenizer.ggml.tokens is empty");
  if (!vocabulary.token_types.empty())
    check_length("token_type", vocabulary.token_types.size(), count);
  StringList tokens;
  for (TokenId id = 0; std::cmp_less(id, count); ++id) {
    const std::string& token = vocabulary.tokens[id];
    if (find_invalid_utf8(token)) fail(Fault::bad_input, "token {} is not valid UTF-8", id);
    const TokenType type = type_of(vocabulary, id);
    const bool special = type == TokenType::control || type == TokenType::unknown;
    if (special || type == TokenType::user_defined) {
      pipeline.added_tokens.push_back({.spelling = token, .id = id, .special = special});
    }
    // Converters pad a vocabulary to the size of the embedding with unused tokens.
    tokens.push_back(type == TokenType::unused ? std::string_view() : token);
  }
  return TokenTable(std::move(tokens));
}

void add_ends(const GgufVocabulary& vocabulary, bool adds_bos, Pipeline& pipeline) {
  const auto required = [](std::optional<TokenId> id, std::string_view name) {
    if (id && *id >= 0) return *id;
    fail(Fault::bad_input, "tokenizer.ggml.add_{0}_token is set, but {0}_token_id is missing",
         name);
  };
  if (vocabulary.add_bos.value_or(adds_bos && vocabulary.bos))
    pipeline.single.insert(pipeline.single.begin(), {required(vocabulary.bos, "bos")});
  if (vocabulary.add_eos.value_or(false))
    pipeline.single.push_back({required(vocabulary.eos, "eos")});
}

MergeList read_merges(const GgufVocabulary& vocabulary) {
  MergeList merges;
  for (const std::string& line : vocabulary.merges) merges.push_line(line);
  return merges;
}

Pipeline read_byte_level(const GgufVocabulary& vocabulary) {
  Family family = family_named(vocabulary.pre);
  Pipeline pipeline{.spelling = {.byte_level = true}};
  TokenTable tokens = read_tokens(vocabulary, pipeline);
  pipeline.raw_tokens = pipeline.added_tokens;
  if (family.nfc) pipeline.normalizers = {nfc()};
  pipeline.pre_tokenizers = std::move(family.splits);
  pipeline.pre_tokenizers.push_back(spell_bytes());
  pipeline.model = make_bpe(
      std::move(tokens), read_merges(vocabulary),
      {.whole_words = family.whole_words, .special = pipeline.special_ids(), .drop_unknown = true});
  add_ends(vocabulary, family.adds_bos, pipeline);
  return pipeline;
}

/// The highest score merges first, and equal scores share a rank.
TokenRanks rank_by_score(const GgufVocabulary& vocabulary) {
  const std::vector<float>& scores = vocabulary.scores;
  check_length("scores", scores.size(), vocabulary.tokens.size());
  if (std::ranges::any_of(scores, [](float score) { return std::isnan(score); })) {
    fail(Fault::bad_input, "tokenizer.ggml.scores holds a NaN");
  }
  std::vector<float> ordered = scores;
  std::ranges::sort(ordered, std::greater{});
  TokenRanks ranks;
  for (TokenId id = 0; id < std::ssize(scores); ++id) {
    const uint32_t rank =
        std::ranges::lower_bound(ordered, scores[id], std::greater{}) - ordered.begin();
    ranks.of_token.push_back(type_of(vocabulary, id) == TokenType::normal ? rank
                                                                          : TokenRanks::kNever);
  }
  return ranks;
}

TokenId unknown_token(const GgufVocabulary& vocabulary) {
  const auto& types = vocabulary.token_types;
  const auto typed = std::ranges::find(types, static_cast<int32_t>(TokenType::unknown));
  if (!vocabulary.unknown) return typed == types.end() ? kNoToken : typed - types.begin();
  if (*vocabulary.unknown < 0 || *vocabulary.unknown >= std::ssize(vocabulary.tokens)) {
    fail(Fault::bad_input, "tokenizer.ggml.unknown_token_id is {}, but there are only {} tokens",
         *vocabulary.unknown, vocabulary.tokens.size());
  }
  return *vocabulary.unknown;
}

Pipeline read_sentencepiece(const GgufVocabulary& vocabulary) {
  const std::string mark(kSpaceMark);
  Pipeline pipeline{.spelling = {.byte_tokens = true, .space_mark = mark},
                    .adds_leading_space = vocabulary.add_space_prefix.value_or(true)};
  TokenTable tokens = read_tokens(vocabulary, pipeline);
  for (AddedToken token : pipeline.added_tokens) {
    // SentencePiece finds user-defined tokens after it has marked the spaces.
    if (!token.special) token.spelling = replace_all(token.spelling, " ", mark);
    (token.special ? pipeline.raw_tokens : pipeline.normalized_tokens).push_back(std::move(token));
  }
  if (pipeline.adds_leading_space) pipeline.normalizers.push_back(prepend(mark));
  pipeline.normalizers.push_back(replace(Regex(" ", Regex::Syntax::literal), mark));
  pipeline.model =
      make_bpe(std::move(tokens), rank_by_score(vocabulary),
               {.byte_tokens = true, .unknown = unknown_token(vocabulary), .fuse_unknown = true});
  add_ends(vocabulary, true, pipeline);
  return pipeline;
}

/// SentencePiece's spelling, with listed merges and no splitting into words.
Pipeline read_gemma4(const GgufVocabulary& vocabulary) {
  const std::string mark(kSpaceMark);
  Pipeline pipeline{.spelling = {.byte_tokens = true, .space_mark = mark}};
  TokenTable tokens = read_tokens(vocabulary, pipeline);
  for (AddedToken& token : pipeline.added_tokens) {
    // llama.cpp files the tags of thoughts and tools as user-defined, so that it prints them.
    token.special |= token.spelling.starts_with("<|") || token.spelling.ends_with("|>");
  }
  pipeline.raw_tokens = pipeline.added_tokens;
  pipeline.normalizers = {replace(Regex(" ", Regex::Syntax::literal), mark)};
  pipeline.model = make_bpe(std::move(tokens), read_merges(vocabulary),
                            {.special = pipeline.special_ids(),
                             .byte_tokens = true,
                             .unknown = unknown_token(vocabulary),
                             .fuse_unknown = true});
  add_ends(vocabulary, true, pipeline);
  return pipeline;
}

/// The converter marks the tokens that begin a word, where BERT marks the others. It keeps no
/// settings, but only a cased vocabulary has capital letters.
Pipeline read_bert(const GgufVocabulary& vocabulary) {
  Pipeline stored;
  const TokenTable marked = read_tokens(vocabulary, stored);
  StringList tokens;
  for (TokenId id = 0; id < marked.size(); ++id) {
    const std::string_view token = marked[id];
    if (token.size() > kSpaceMark.size() && token.starts_with(kSpaceMark)) {
      tokens.set(id, token.substr(kSpaceMark.size()));
    } else {
      const bool bracketed = token.starts_with('[') && token.ends_with(']');
      tokens.set(id, fmt::format("{}{}", bracketed || token.empty() ? "" : "##", token));
    }
  }
  const bool cased = marked.find(fmt::format("{}A", kSpaceMark)) != kNoToken;
  return bert_pipeline(TokenTable(std::move(tokens)),
                       {.lowercase = !cased, .strip_accents = !cased});
}

}  // namespace

Pipeline read_pipeline(const GgufVocabulary& vocabulary) {
  if (vocabulary.model == "gpt2") return read_byte_level(vocabulary);
  if (vocabulary.model == "llama") return read_sentencepiece(vocabulary);
  if (vocabulary.model == "gemma4") return read_gemma4(vocabulary);
  if (vocabulary.model == "bert") return read_bert(vocabulary);
  fail(Fault::unsupported, "tokenizer.ggml.model is {}; supported are gpt2, llama, gemma4 and bert",
       excerpt(vocabulary.model));
}

}  // namespace quern::tokenizer
