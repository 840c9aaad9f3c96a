// How the model behind a template writes its reasoning and its calls. Parsers and grammars must
// agree on all that is here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat.h"

namespace quern {

constexpr std::string_view kOpenChannel = "<|channel>";
constexpr std::string_view kCloseChannel = "<channel|>";
constexpr std::string_view kGemma4OpenCall = "<|tool_call>";
constexpr std::string_view kGemma4CloseCall = "<tool_call|>";
constexpr std::string_view kGemma4Result = "<|tool_response>";

constexpr std::string_view kOpenThink = "<think>";
constexpr std::string_view kCloseThink = "</think>";
constexpr std::string_view kOpenCall = "<tool_call>";
constexpr std::string_view kCloseCall = "</tool_call>";
constexpr std::string_view kOpenResult = "<tool_response>";
constexpr std::string_view kCloseResult = "</tool_response>";

enum class CallSyntax : uint8_t {
  unknown,    // the template has tools, but writes calls in none of these ways
  gemma4,     // <|tool_call>call:NAME{...}<tool_call|>
  tagged,     // Qwen3's <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
  described,  // the same, for a template without tools, to which the prompt explains it
  llama3,     // the whole answer is {"name": NAME, "parameters": {...}}
};

struct CallTags {
  TokenId open;
  TokenId close;
};

struct Dialect {
  CallSyntax calls = CallSyntax::unknown;
  std::optional<CallTags> tags;  // if the tags of calls are tokens, text that spells one is text
  bool thinks = false;           // it knows <think>
  std::vector<TokenId> stop_tokens;
};

struct Gemma4Tokens {
  TokenId open_channel;
  TokenId close_channel;
  CallTags call;
  TokenId quote;
  TokenId open_result;  // the stop token after calls
};

/// None unless the vocabulary has them all.
std::optional<Gemma4Tokens> find_gemma4_tokens(const Tokenizer& tokenizer);

/// What the end of a prompt has done about the reply's reasoning.
enum class Thinking : uint8_t { untouched, opened, closed };

Thinking think_tag_of(const Tokenizer& tokenizer, std::span<const TokenId> prompt);
Thinking channel_of(const Tokenizer& tokenizer, std::span<const TokenId> prompt);

/// Llama 3's answer is a call of the tool if it begins with one of these. A colon follows.
std::vector<std::string> llama3_call_heads(std::string_view name);

}  // namespace quern
