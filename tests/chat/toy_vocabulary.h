#pragma once

#include <fmt/format.h>

#include <ctime>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "text/chat.h"

namespace quern::testing {

/// The moment at which the fixtures were rendered: Tuesday 5 August 2025, 09:30.
inline std::tm fixture_time() {
  return {.tm_min = 30, .tm_hour = 9, .tm_mday = 5, .tm_mon = 7, .tm_year = 125, .tm_wday = 2};
}

/// As in tests/oracle/chat_templates.py.
inline std::string digest(std::string_view text) {
  uint64_t state = 0xCBF29CE484222325;
  for (const unsigned char byte : text) state = (state ^ byte) * 0x100000001B3;
  return fmt::format("{:016x}", state);
}

/// A token for each byte, so that characters and tags are split as finely as they can be.
inline std::unique_ptr<Tokenizer> byte_tokenizer(std::vector<std::string> special_tokens,
                                                 const std::vector<std::string>& words = {}) {
  RankedVocabulary vocabulary{.pattern = R"([\s\S]+)", .special_tokens = std::move(special_tokens)};
  for (int byte = 0; byte < 256; ++byte) vocabulary.tokens.emplace_back(1, static_cast<char>(byte));
  vocabulary.tokens.insert(vocabulary.tokens.end(), words.begin(), words.end());
  return load_tokenizer(vocabulary);
}

/// With Gemma 4's special tokens.
inline std::unique_ptr<Tokenizer> gemma4_tokenizer(const std::vector<std::string>& words = {}) {
  return byte_tokenizer(
      {"<eos>", "<bos>", "<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
       "<tool_response|>", "<|\"|>", "<|think|>", "<|channel>", "<channel|>", "<|turn>", "<turn|>",
       "<image|>", "<|image|>", "<|audio|>", "<|video|>"},
      words);
}

inline std::unique_ptr<Tokenizer> harmony_tokenizer(const std::vector<std::string>& words = {}) {
  return byte_tokenizer({"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>",
                         "<|return|>", "<|call|>"},
                        words);
}

/// The text of `tokens`, with each special one in square brackets.
inline std::string outline(const Tokenizer& tokenizer, std::span<const TokenId> tokens) {
  std::string text;
  for (const TokenId token : tokens) {
    const std::string bytes(tokenizer.bytes(token));
    text += tokenizer.is_special(token) ? "[" + bytes + "]" : bytes;
  }
  return text;
}

using Reply = std::pair<std::string, std::string>;  // reasoning, answer

inline Reply parse_reply(ReplyParser& parser, std::span<const TokenId> tokens) {
  Reply reply;
  for (size_t i = 0; i <= tokens.size(); ++i) {
    const ReplyDelta delta = i < tokens.size() ? parser.push(tokens[i]) : parser.finish();
    reply.first += delta.reasoning;
    reply.second += delta.answer;
  }
  return reply;
}

}  // namespace quern::testing
