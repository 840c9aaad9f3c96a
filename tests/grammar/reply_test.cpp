// The grammars of whole replies, in every chat format.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "chat/toy_formats.h"
#include "grammar/walk.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

using nlohmann::json;

const std::vector<Tool> kTools = {
    {R"({"name": "f", "parameters": {"properties": {"n": {"enum": [1, 2]}, "x:y": {"type": "string"},
         "more": {"type": "object"}}, "required": ["n"]}})"},
    {R"({"name": "fg"})"}};
const ResponseFormat kFormat{R"({"properties": {"a": {"type": "string"}}, "required": ["a"]})"};

Conversation asking(const ToolUse& use, std::optional<ResponseFormat> format = {}) {
  return {.messages = {{"user", "Hi"}},
          .tools = kTools,
          .tool_use = use,
          .response_format = std::move(format)};
}

void expect_sound(const ToolCall& call) {
  const json arguments = json::parse(call.arguments);
  if (call.name == "fg") {
    EXPECT_EQ(arguments, json::object());
    return;
  }
  EXPECT_EQ(call.name, "f");
  EXPECT_THAT(arguments.at("n").get<int>(), ::testing::AnyOf(1, 2));
  EXPECT_TRUE(arguments.value("x:y", json("")).is_string());
  EXPECT_TRUE(arguments.value("more", json::object()).is_object());
}

/// The numbers of calls in random replies, whose calls and answers must all be sound.
std::set<size_t> call_counts(Family family, const Conversation& conversation) {
  const ToyFormat toy(family, {"<tool_call>", "\"}", "}}", "k>\n"});
  const std::vector<TokenId> prompt = toy.format->render(conversation);
  const auto grammar = toy.format->grammar(conversation, prompt);
  if (!grammar) return {0};
  Walker walker(*toy.tokenizer, toy.format->stop_tokens(), 1);
  std::set<size_t> counts;
  for (int walk = 0; walk < 100; ++walk) {
    const std::vector<TokenId> tokens = walker.walk(*grammar);
    SCOPED_TRACE(outline(*toy.tokenizer, tokens));
    const ParsedReply reply(*toy.format->parser(conversation, prompt), tokens);
    EXPECT_EQ(reply.malformed, "");
    EXPECT_EQ(reply.awaits_results, !reply.calls.empty());
    for (const ToolCall& call : reply.calls) expect_sound(call);
    if (conversation.response_format && reply.calls.empty()) {
      EXPECT_TRUE(json::parse(reply.answer).at("a").is_string());
    }
    counts.insert(std::min<size_t>(reply.calls.size(), 2));
  }
  return counts;
}

TEST(Replies, ThatAreDrawnAtRandomParseAsTheChoiceDemands) {
  using Counts = std::set<size_t>;
  for (const Family family : kFamilies) {
    SCOPED_TRACE(static_cast<int>(family));
    const bool calls_once = family == Family::harmony || family == Family::llama3;
    const ToolUse required{.choice = ToolChoice::required, .streamed = true};
    EXPECT_EQ(call_counts(family, asking(required)), calls_once ? Counts({1}) : Counts({1, 2}));
    EXPECT_EQ(call_counts(family, asking({ToolChoice::required, "f"})), Counts({1}));
    EXPECT_EQ(call_counts(family, asking({ToolChoice::none})), Counts({0}));
    EXPECT_EQ(call_counts(family, asking({ToolChoice::none}, kFormat)), Counts({0}));
    EXPECT_EQ(call_counts(family, asking({.parallel = false}, kFormat)), Counts({0, 1}));
    EXPECT_TRUE(call_counts(family, asking({})).contains(0));
    Conversation unthinking = asking(required);
    unthinking.reasoning = Reasoning::off;
    EXPECT_FALSE(call_counts(family, unthinking).contains(0));
  }
}

bool allows(Family family, const Conversation& conversation, std::string_view generated) {
  const ToyFormat toy(family);
  const auto grammar = toy.format->grammar(conversation, toy.format->render(conversation));
  return testing::allows(*grammar, *toy.tokenizer, toy.encode(generated));
}

struct Script {
  Family family;
  std::string reasoning;
  std::string before_answer;
  std::string call;  // of f, with n as 2 and after another argument
  std::string stop;
};

const std::string kArguments = R"({"x:y": "a", "n": 2})";
const std::string kTagged =
    "<tool_call>\n{\"name\": \"f\", \"arguments\": " + kArguments + "}\n</tool_call><|im_end|>";
const Script kScripts[] = {
    {Family::harmony, "<|channel|>analysis<|message|>Hm {<|end|><|start|>assistant",
     "<|channel|>final<|message|>",
     "<|channel|>commentary to=functions.f <|constrain|>json<|message|>" + kArguments + "<|call|>",
     "<|return|>"},
    {Family::gemma4, "<|channel>thought\nHm {<channel|>", "",
     "<|tool_call>call:f{<|\"|>x:y<|\"|>:<|\"|>a<|\"|>,n:2}<tool_call|><|tool_response>",
     "<turn|>"},
    {Family::qwen3, "<think>\nHm {</thin\n</think>\n\n", "", kTagged, "<|im_end|>"},
    {Family::llama3, "", "", R"({"name": "f", "parameters": )" + kArguments + "}<|eot_id|>",
     "<|eot_id|>"},
    {Family::described, "", "", kTagged, "<|im_end|>"}};

TEST(Replies, AreBoundOnlyAfterTheReasoning) {
  for (const auto& [family, reasoning, before_answer, call, stop] : kScripts) {
    SCOPED_TRACE(call);
    const std::string opening = reasoning + before_answer;
    const std::string answer = R"({"a": ""})" + stop;
    const std::string unfinished = R"({"a": "")" + stop;
    const std::string text = R"({"name": "f"} <b>)" + stop;
    const Conversation in_json{.messages = {{"user", "Hi"}}, .response_format = kFormat};
    EXPECT_TRUE(allows(family, in_json, opening + answer));
    EXPECT_TRUE(allows(family, in_json, before_answer + answer));
    EXPECT_FALSE(allows(family, in_json, opening + "Sure"));
    EXPECT_FALSE(allows(family, in_json, opening + unfinished));
    EXPECT_FALSE(allows(family, in_json, reasoning.substr(0, reasoning.find('{')) + stop));

    std::string wrong = call;
    wrong[wrong.find('2')] = '3';
    for (const ToolChoice choice : {ToolChoice::automatic, ToolChoice::required}) {
      EXPECT_TRUE(allows(family, asking({choice}), reasoning + call));
      EXPECT_FALSE(allows(family, asking({choice}), reasoning + wrong));
      EXPECT_EQ(allows(family, asking({choice}), opening + text), choice == ToolChoice::automatic);
    }
    EXPECT_FALSE(allows(family, asking({ToolChoice::required, "fg"}), reasoning + call));
    if (!reasoning.empty()) {
      EXPECT_FALSE(allows(family, asking({ToolChoice::none}), reasoning + call));
    }
  }
}

TEST(Replies, NeedNoMaskWhileTheyAreFreeText) {
  for (const auto& [family, reasoning, before_answer, call, stop] : kScripts) {
    const ToyFormat toy(family);
    EXPECT_EQ(toy.format->grammar({{{"user", "Hi"}}}, {}), nullptr);
    const auto constraint = toy.format->grammar(asking({}), {})->start();
    for (const TokenId token : toy.encode(reasoning + before_answer + "So"))
      constraint->accept(token);
    // A tag that is spelled out could be finished by any token.
    EXPECT_EQ(constraint->is_free(), family != Family::described) << call;
    if (constraint->is_free()) constraint->accept(toy.tokenizer->size() + 5);
  }
}

TEST(Replies, GoOnFromTheMessageThatTheyContinue) {
  for (const Script& script : kScripts) {
    Conversation conversation{.messages = {{"user", "Hi"}, {"assistant", R"({"a": "x)"}},
                              .response_format = kFormat,
                              .continues_last = true};
    EXPECT_TRUE(allows(script.family, conversation, "y\"}" + script.stop));
    EXPECT_FALSE(allows(script.family, conversation, R"({"a")"));
    conversation.messages.back().content = "Sure";
    EXPECT_THAT(error_of([&] { allows(script.family, conversation, ""); }),
                ::testing::HasSubstr("does not begin as the response format must"));
    conversation.tools = kTools;
    conversation.tool_use.choice = ToolChoice::required;
    EXPECT_TRUE(allows(script.family, conversation, script.call));
  }
}

TEST(Replies, AStrictToolsKeywordIsNamed) {
  const Conversation conversation{
      .tools =
          parse_tools(R"([{"name": "f", "strict": true, "parameters": {"not": {}}}])", "tools")};
  EXPECT_THAT(error_of([&] { ToyFormat(Family::qwen3).format->grammar(conversation, {}); }),
              ::testing::HasSubstr(R"(the parameters of "f": cannot enforce "not")"));
}

}  // namespace
}  // namespace quern::testing
