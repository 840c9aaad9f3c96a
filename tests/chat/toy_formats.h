// Small stand-ins for each way of calling tools.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/toy_vocabulary.h"

namespace quern::testing {

enum class Family : uint8_t { harmony, gemma4, qwen3, llama3, described };

constexpr Family kFamilies[] = {Family::harmony, Family::gemma4, Family::qwen3, Family::llama3,
                                Family::described};

/// Its tags are tokens but not special ones, as in Qwen3's own vocabulary.
inline std::unique_ptr<Tokenizer> qwen3_tokenizer(const std::vector<std::string>& words = {}) {
  const auto spell = [](std::string_view bytes) {  // as byte-level vocabularies do
    std::string spelling;
    for (const uint8_t byte : bytes) {
      int code = byte;
      if (byte <= ' ') code += 256;
      if (byte >= 127 && byte <= 160) code += 162;
      if (byte == 173) code = 323;
      if (code >= 128) spelling += static_cast<char>(0xC0 | code >> 6);
      spelling += static_cast<char>(code >= 128 ? 0x80 | (code & 63) : code);
    }
    return spelling;
  };
  GgufVocabulary vocabulary{.model = "gpt2", .pre = "qwen2", .merges = {"@ @"}};
  for (int byte = 0; byte < 256; ++byte) vocabulary.tokens.push_back(spell(std::string(1, byte)));
  for (const std::string& word : words) vocabulary.tokens.push_back(spell(word));
  vocabulary.tokens.emplace_back("@@");
  vocabulary.token_types.assign(vocabulary.tokens.size(), 1);
  for (const std::string_view tag :
       {"<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>",
        "<tool_response>", "</tool_response>"}) {
    vocabulary.tokens.emplace_back(tag);
    vocabulary.token_types.push_back(tag.starts_with("<|") ? 3 : 4);
  }
  return load_tokenizer(vocabulary);
}

struct ToyFormat {
  /// `words` get the ids from 256 up. Without a `source`, the template is a small one of ours.
  explicit ToyFormat(Family family, const std::vector<std::string>& words = {},
                     const std::string& source = "") {
    std::string call;
    std::string end = "<|im_end|>";
    if (family == Family::harmony) {
      tokenizer = harmony_tokenizer(words);
    } else if (family == Family::gemma4) {
      tokenizer = gemma4_tokenizer(words);
      call = "<|tool_call>{{ c.function }}<tool_call|>";
      end = "<turn|>";
    } else if (family == Family::qwen3) {
      tokenizer = qwen3_tokenizer(words);
      call = "<tool_call>{{ c.function | tojson }}</tool_call>";
    } else if (family == Family::llama3) {
      tokenizer = byte_tokenizer({"<|eot_id|>", "<|eom_id|>", "<|python_tag|>"}, words);
      call =
          R"({"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}})";
      end = "<|eot_id|>";
    } else {
      tokenizer = byte_tokenizer({"<|im_start|>", "<|im_end|>"}, words);
    }
    const std::string turns =
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}" + call +
        "{% endfor %}" + end + "{% endfor %}{{ 'assistant:' if add_generation_prompt }}";
    const std::string own = (call.empty() ? "" : "{{ tools | tojson if tools }}") + turns;
    format = load_chat_format({.chat_template = source.empty() ? own : source}, *tokenizer);
  }

  std::vector<TokenId> encode(std::string_view text) const {
    return tokenizer->encode(text, {.add_special = false});
  }

  std::unique_ptr<Tokenizer> tokenizer;
  std::unique_ptr<ChatFormat> format;
};

/// All that a parser made of a reply.
struct ParsedReply {
  ParsedReply(ReplyParser& parser, std::span<const TokenId> tokens) {
    for (size_t i = 0; i <= tokens.size(); ++i) {
      const ReplyDelta delta = i < tokens.size() ? parser.push(tokens[i]) : parser.finish();
      reasoning += delta.reasoning;
      answer += delta.answer;
      malformed += delta.malformed_call.value_or("");
      for (const ToolCallDelta& piece : delta.tool_calls) append(calls, piece);
      call_deltas += delta.tool_calls.size();
      reasoning_tokens += delta.reasoning_token;
      awaits_results |= delta.awaits_results;
    }
  }

  /// "REASONING|ANSWER|NAME ARGUMENTS|...", with "!TEXT" if malformed and "..." for a wait.
  std::string summary() const {
    std::string text = reasoning + "|" + answer;
    for (const ToolCall& call : calls) text += "|" + call.name + " " + call.arguments;
    return text + (malformed.empty() ? "" : "!" + malformed) + (awaits_results ? "..." : "");
  }

  std::string reasoning;
  std::string answer;
  std::string malformed;
  std::vector<ToolCall> calls;
  size_t call_deltas = 0;
  int reasoning_tokens = 0;
  bool awaits_results = false;
};

}  // namespace quern::testing
