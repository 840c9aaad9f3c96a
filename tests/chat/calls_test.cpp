// Scripted replies with tool calls, in every format.
#include <gmock/gmock.h>

#include "chat/toy_formats.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

struct Script {
  Family family;
  std::string generated;
  std::string summary;
};

const std::string kArguments = R"({"a":"é}\"</tool_call>","b":[1,{}]})";
const std::string kTaggedCalls =
    "Wait.\n\n<tool_call>\n{\"name\": \"f\", \"arguments\": " + kArguments +
    "}\n</tool_call>\n<tool_call>\n{\"name\": \"g\", \"arguments\": {}}"
    "\n</tool_call>\n<|im_end|>";
const std::string kBoth = "Hm|Wait.|f " + kArguments + "|g {}...";

const Script kWellFormed[] = {
    {Family::harmony,
     "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary<|message|>"
     "Wait.<|end|><|start|>assistant<|channel|>commentary to=functions.f<|constrain|>json"
     "<|message|>" +
         kArguments + "<|call|>",
     "Hm|Wait.|f " + kArguments + "..."},
    {Family::harmony, " to=functions.g<|channel|>commentary json<|message|>{}<|call|>",
     "||g {}..."},
    {Family::gemma4,
     "<|channel>thought\nHm<channel|>Wait.<|tool_call>call:f{a:<|\"|>é}\"</tool_call><|\"|>,"
     "b:[1,{}]}<tool_call|><|tool_call>call:g{}<tool_call|><|tool_response>",
     kBoth},
    {Family::qwen3, "<think>\nHm\n</think>\n\n" + kTaggedCalls, kBoth},
    {Family::described, "<think>Hm</think>" + kTaggedCalls, kBoth},
    {Family::llama3, R"({"name": "f", "parameters": )" + kArguments + "}<|eot_id|>",
     "||f " + kArguments + "..."},
    {Family::llama3, R"(<|python_tag|>{"type":"function","name":"g","parameters":{}}<|eom_id|>)",
     "||g {}..."}};

Conversation with_tools(bool streamed) {
  return {.messages = {{"user", "Hi"}},
          .tools = {{R"({"name": "f"})"}, {R"({"name": "g"})"}},
          .tool_use = {.streamed = streamed}};
}

ParsedReply parse(const ToyFormat& toy, const Conversation& conversation,
                  std::span<const TokenId> tokens) {
  return {*toy.format->parser(conversation, toy.format->render(conversation)), tokens};
}

/// The script with each run of bytes as one token, but for a cut before its byte number `cut`.
ParsedReply parse_cut_at(const Script& script, size_t cut, bool streamed) {
  const ToyFormat bytes(script.family);
  const std::vector<TokenId> fine = bytes.encode(script.generated);
  std::vector<std::string> pieces;  // a tag's is empty
  for (size_t i = 0; i < fine.size(); ++i) {
    if (i == 0 || i == cut || fine[i] > 255 || fine[i - 1] > 255) pieces.emplace_back();
    if (fine[i] <= 255) pieces.back() += static_cast<char>(fine[i]);
  }
  std::vector<std::string> words;
  for (const std::string& piece : pieces) {
    if (piece.size() > 1 && std::ranges::count(words, piece) == 0) words.push_back(piece);
  }
  const ToyFormat toy(script.family, words);
  std::vector<TokenId> tokens;
  size_t at = 0;
  for (const std::string& piece : pieces) {
    const TokenId word = 256 + (std::ranges::find(words, piece) - words.begin());
    const TokenId single = fine[at] > 255 ? fine[at] + std::ssize(words) : fine[at];
    tokens.push_back(piece.size() > 1 ? word : single);
    at += std::max<size_t>(piece.size(), 1);
  }
  return parse(toy, with_tools(streamed), tokens);
}

TEST(Calls, AreTheSameWhereverTheTokensAreCut) {
  for (const Script& script : kWellFormed) {
    const ToyFormat toy(script.family);
    const std::vector<TokenId> bytes = toy.encode(script.generated);
    for (const bool streamed : {false, true}) {
      EXPECT_EQ(parse(toy, with_tools(streamed), bytes).summary(), script.summary);
      for (size_t cut = 0; cut < bytes.size(); ++cut) {
        ASSERT_EQ(parse_cut_at(script, cut, streamed).summary(), script.summary) << cut;
      }
    }
  }
}

TEST(Calls, StreamAsTheyAreWrittenOnlyIfAsked) {
  for (const Script& script : kWellFormed) {
    const ToyFormat toy(script.family);
    const std::vector<TokenId> bytes = toy.encode(script.generated);
    const ParsedReply whole = parse(toy, with_tools(false), bytes);
    EXPECT_EQ(whole.call_deltas, whole.calls.size());
    EXPECT_GE(parse(toy, with_tools(true), bytes).call_deltas, whole.calls[0].arguments.size() / 2);
  }
}

TEST(Calls, ThatAreCutOffKeepWhatWasWritten) {
  for (const Script& script : kWellFormed) {
    if (script.summary.find("|f ") == std::string::npos) continue;
    const ToyFormat toy(script.family);
    const auto tokens = toy.encode(script.generated.substr(0, script.generated.find("é") + 2));
    const ParsedReply streamed = parse(toy, with_tools(true), tokens);
    EXPECT_THAT(streamed.summary(), ::testing::EndsWith(R"(|f {"a":"é)"));
    const ParsedReply whole = parse(toy, with_tools(false), tokens);
    EXPECT_TRUE(whole.calls.empty());
    EXPECT_THAT(whole.malformed, ::testing::EndsWith("é"));
  }
}

TEST(Calls, ThatAreMalformedOrOnlyLookLikeOneStayText) {
  const Script scripts[] = {
      {Family::harmony, " to=functions.f<|message|>oops {}<|call|>", "|!oops {}"},
      {Family::harmony, "<|channel|>commentary to=functions.f {}<|call|>", "|!to=functions.f {}"},
      {Family::harmony, "<|channel|>analysis to=python<|message|>1<|call|>", "1|"},
      {Family::gemma4, "<|tool_call>f{}<tool_call|><|tool_response>", "|!f{}"},
      {Family::qwen3, "<tool_call>f()</tool_call><|im_end|>", "|!f()"},
      {Family::qwen3, R"(<tool_call>{"name": "f"}</tool_call>)", R"(|!{"name": "f"})"},
      {Family::qwen3, "<think>Use <tool_call>.</think>No. <|im_end|>", "Use <tool_call>.|No. "},
      {Family::qwen3, R"(<tool_call>{"arguments": {"a": {}}, "name": "f"}<|im_end|>)",
       R"(||f {"a":{}}...)"},
      {Family::described, "a <tool_ca", "|a <tool_ca"},
      {Family::described, "a <tool_call>[]</tool_call> b", "|a b![]"},
      {Family::llama3, R"({"name": "f", "age": 3}<|eot_id|>)", R"(|{"name": "f", "age": 3})"},
      {Family::llama3, R"({"name": "h", "parameters": {}})", R"(|{"name": "h", "parameters": {}})"},
      {Family::llama3, R"({"name": "f", "parameters": 1}<|eot_id|>)",
       R"(|!{"name": "f", "parameters": 1})"}};
  for (const auto& [family, generated, summary] : scripts) {
    const ToyFormat toy(family);
    for (const bool streamed : {false, true}) {
      EXPECT_EQ(parse(toy, with_tools(streamed), toy.encode(generated)).summary(), summary);
    }
  }
}

TEST(Calls, NeedTheTagsTokenWhereThereIsOne) {
  const std::string spelled = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  const std::vector<TokenId> bytes(spelled.begin(), spelled.end());
  EXPECT_EQ(parse(ToyFormat(Family::qwen3), with_tools(true), bytes).summary(), "|" + spelled);
}

TEST(ReasoningTokens, CannotBeCutShortWithoutAClosingTag) {
  const auto tokenizer = load_tokenizer(
      GgufVocabulary{.model = "gpt2", .pre = "qwen2", .tokens = {"a", "aa"}, .merges = {"a a"}});
  const auto format = load_chat_format({.chat_template = "{{ messages[0].content }}"}, *tokenizer);
  EXPECT_THAT(error_of([&] { format->reasoning_exit({}); }),
              ::testing::HasSubstr("cannot spell </think>"));
}

TEST(ReasoningTokens, FollowATagThatAnyAmountOfSpaceFollows) {
  const ToyFormat toy(Family::qwen3);
  std::vector<TokenId> prompt = toy.encode("<think>");
  prompt.insert(prompt.end(), 1'000'000, TokenId{' '});
  EXPECT_TRUE(toy.format->parser({}, prompt)->is_reasoning());
}

TEST(ReasoningTokens, AreThoseFromOneTagToTheOther) {
  const std::pair<Family, const char*> cases[] = {
      {Family::harmony, "<|channel|>analysis<|message|>Hm<|end|><|channel|>final<|message|>No"},
      {Family::gemma4, "<|channel>Hm<channel|>No<|tool_call>call:f{}<tool_call|>"},
      {Family::qwen3, "<think>Hm</think>No<|im_end|>"}};
  for (const auto& [family, generated] : cases) {
    const ToyFormat toy(family);
    EXPECT_EQ(parse(toy, with_tools(true), toy.encode(generated)).reasoning_tokens, 4) << generated;
  }
}

}  // namespace
}  // namespace quern::testing
