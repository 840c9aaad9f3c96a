#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>

#include "chat/toy_vocabulary.h"
#include "support/files.h"
#include "text/chat/formats.h"

namespace quern::testing {
namespace {

using Json = nlohmann::ordered_json;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Harmony : public ::testing::Test {
 protected:
  std::string prompt(const Conversation& conversation) const {
    return outline(*tokenizer, format->render(conversation));
  }

  Reply parse(std::string_view generated, Reasoning reasoning = Reasoning::medium) const {
    const auto parser = format->parser({}, format->render({{{"user", "Hi"}}, reasoning}));
    return parse_reply(*parser, tokenizer->encode(generated, {}));
  }

  std::unique_ptr<Tokenizer> tokenizer =
      byte_tokenizer({"<|endoftext|>", "<|call|>", "<|return|>", "<|constrain|>", "<|channel|>",
                      "<|start|>", "<|end|>", "<|message|>"});
  std::unique_ptr<ChatFormat> format = harmony_format({}, *tokenizer, fixture_time);
};

TEST_F(Harmony, RendersAsTheLibraryDoes) {
  const std::map<std::string, Reasoning> levels = {
      {"low", Reasoning::low}, {"medium", Reasoning::medium}, {"high", Reasoning::high}};
  const Json fixture = Json::parse(read_file("tests/fixtures/chat/harmony.json"));
  ASSERT_FALSE(fixture["cases"].empty());
  for (const auto& [name, record] : fixture["cases"].items()) {
    Conversation conversation;
    for (const Json& m : record["messages"]) conversation.messages.push_back({m[0], m[1], m[2]});
    if (!record["effort"].is_null()) conversation.reasoning = levels.at(record["effort"]);
    EXPECT_EQ(prompt(conversation), record["prompt"].get<std::string>()) << name;
  }
  std::string stops;
  for (const std::string stop : fixture["stop_tokens"]) stops += stop;
  EXPECT_EQ(outline(*tokenizer, format->stop_tokens()), stops);
}

TEST_F(Harmony, RendersToolsAsTheLibraryDoes) {
  const Json record = Json::parse(read_file("tests/fixtures/chat/harmony.json"))["tools"];
  const std::vector<ToolCall> calls = {{"f", R"({"text": "<|call|>"})", "1"}, {"g", "{}", "2"}};
  EXPECT_EQ(prompt({.messages = {{"developer", "Be brief."},
                                 {"user", "Hi"},
                                 {"assistant", "Wait.", "Hm", {}, calls},
                                 {.role = "tool", .content = "g<|end|>", .tool_call_id = "2"},
                                 {.role = "tool", .content = "f<|end|>", .tool_call_id = "1"}},
                    .tools = parse_tools(record["tools"].dump(), "tools")}),
            record["prompt"].get<std::string>());
}

TEST_F(Harmony, DeclaresWhatTheLibraryWouldCallAny) {
  const Tool tool{R"({"name": "f", "parameters": {"type": "object", "properties": {
      "a": {"anyOf": [{"$ref": "#/$defs/A"}, {"enum": [1, "x"]}, {"const": 2}, {"type": "null"}]}},
      "$defs": {"A": {"type": "array", "items": {"$ref": "#/$defs/A"}}}}})"};
  EXPECT_THAT(prompt({.messages = {{"user", "Hi"}}, .tools = {tool}}),
              HasSubstr(R"(a?: any[] | 1 | "x" | 2 | null,)"));
}

TEST_F(Harmony, OnlyTextsNameWhatIsRequired) {
  const Tool tool{R"({"name": "f", "parameters": {"type": "object", "required": [1, null, "b"],
      "properties": {"1": {"type": "string"}, "": {"type": "string"}, "b": {"type": "string"}}}})"};
  EXPECT_THAT(prompt({.messages = {{"user", "Hi"}}, .tools = {tool}}),
              HasSubstr("\n1?: string,\n?: string,\nb: string,\n"));
}

TEST_F(Harmony, ReferencesCannotMultiplyALongDefinition) {
  Json parameters = {{"type", "object"}, {"$defs", {{"A", {{"const", std::string(20'000, 'a')}}}}}};
  for (int i = 0; i < 500; ++i) parameters["properties"][std::to_string(i)]["$ref"] = "#/$defs/A";
  const Tool tool{Json{{"name", "f"}, {"parameters", parameters}}.dump()};
  EXPECT_LT(format->render({.messages = {{"user", "Hi"}}, .tools = {tool}}).size(), 2'000'000U);
}

TEST_F(Harmony, StatesTheResponseFormatAndTakesTheLevelAsATemplateArgument) {
  EXPECT_THAT(prompt({.messages = {{"user", "Hi"}},
                      .response_format = ResponseFormat{.schema = "{}", .name = "n"},
                      .template_arguments = R"({"reasoning_effort": "high"})"}),
              AllOf(HasSubstr("Reasoning: high"),
                    HasSubstr("developer[<|message|>]# Response Formats\n\n## n\n\n{}[<|end|>]")));
}

// The library drops only what precedes the first final message.
TEST_F(Harmony, DropsTheReasoningOfEveryAnsweredTurn) {
  const Message ask{"user", "Hi"};
  const Message answer{"assistant", "Hello", "secret"};
  EXPECT_THAT(prompt({{ask, answer, ask, answer, ask}}), Not(HasSubstr("secret")));
}

TEST_F(Harmony, ReasoningOffOpensTheFinalChannel) {
  EXPECT_THAT(prompt({{{"user", "Hi"}}, Reasoning::off}),
              AllOf(HasSubstr("Reasoning: low"),
                    EndsWith("[<|start|>]assistant[<|channel|>]final[<|message|>]")));
  EXPECT_EQ(parse("Hello<|return|>", Reasoning::off), Reply("", "Hello"));
}

TEST_F(Harmony, IsChosenOverTheTemplateAndNeverStopsAtEnd) {
  format = load_chat_format(
      {.chat_template = "unused", .stop_tokens = tokenizer->encode("<|end|><|endoftext|>", {})},
      *tokenizer);
  EXPECT_THAT(prompt({{{"user", "Hi"}}}), StartsWith("[<|start|>]system"));
  EXPECT_EQ(outline(*tokenizer, format->stop_tokens()), "[<|endoftext|>][<|call|>][<|return|>]");
  EXPECT_EQ(load_chat_format({}, *byte_tokenizer({"<|start|>", "<|end|>"})), nullptr);
}

TEST_F(Harmony, SortsMessagesByChannel) {
  EXPECT_EQ(parse("<|channel|>analysis<|message|>Hm é<|end|>"
                  "<|start|>assistant<|channel|>final<|message|> 4 to=é<|return|>"),
            Reply("Hm é", " 4 to=é"));
  EXPECT_EQ(parse("<|channel|>analysis<|message|>a<|end|>"
                  "<|start|>assistant<|channel|>commentary<|message|>b<|end|>"
                  "<|start|>assistant<|channel|>analysis<|message|>c<|end|>"
                  "<|start|>assistant<|channel|>final<|message|>d<|return|>"),
            Reply("a\n\nc", "b\n\nd"));
  EXPECT_EQ(parse("<|channel|>final <|constrain|>json<|message|>{}<|return|>"), Reply("", "{}"));
}

TEST_F(Harmony, AMessageToARecipientIsNeverTheAnswer) {
  for (const std::string header :
       {" to=functions.f<|channel|>commentary",
        "<|channel|>commentary to=functions.f <|constrain|>json",
        "<|channel|>commentary to=functions.f<|constrain|>json",
        "<|channel|>analysis to=python code", "<|channel|>final to=functions.f", " to=functions.f",
        "<|channel|>commentary<|constrain|>json",
        "<|channel|>commentary to=functions.f<|channel|>commentary"}) {
    EXPECT_EQ(parse(header + "<|message|>{}<|call|>"), Reply("{}", "")) << header;
  }
}

TEST_F(Harmony, CutOffReasoningStaysReasoning) {
  const std::string whole =
      "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>";
  const std::vector<TokenId> tokens = tokenizer->encode(whole, {});
  for (size_t count = 0; count <= tokens.size(); ++count) {
    const Reply reply = parse_reply(*format->parser({}, {}), std::span(tokens).first(count));
    EXPECT_THAT("Hm", StartsWith(reply.first)) << count;
    EXPECT_EQ(reply.second, "") << count;
  }
}

TEST_F(Harmony, RecoversFromMalformedHeaders) {
  const std::pair<const char*, Reply> cases[] = {
      {"<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>b", {"a", "b"}},
      {"<|channel|>analysis<|message|>a<|start|>assistant<|channel|>final<|message|>b", {"a", "b"}},
      {"<|channel|>analysis<|message|>a<|channel|>final<|message|>b", {"a", "b"}},
      {"<|start|>assistant<|start|>assistant<|channel|> final?<|message|>b", {"", "b"}},
      {"<|channel|>commentary<|channel|>analysis<|message|>a", {"a", ""}},
      {"<|channel|>musing<|message|>a<|end|>", {"a", ""}},
      {"<|message|>b<|message|><|endoftext|>", {"", "b"}},
      {"<|channel|>final Hello there<|return|>", {"", "Hello there"}},
      {"<|channel|>analysisHm<|end|>", {"Hm", ""}},
      {"<|channel|>commentary to=f {}<|call|>", {"to=f {}", ""}},
      {"Hello there<|return|>", {"", "Hello there"}},
      {"Let me think", {"Let me think", ""}},
      {"<|end|><|start|>user<|message|>a<|end|>", {"a", ""}},
  };
  for (const auto& [generated, reply] : cases) EXPECT_EQ(parse(generated), reply) << generated;
}

TEST_F(Harmony, ACharacterDoesNotSpanMessages) {
  std::vector<TokenId> tokens = tokenizer->encode("<|channel|>analysis<|message|>", {});
  tokens.push_back(0xC3);
  for (const TokenId id : tokenizer->encode("<|channel|>final<|message|>", {}))
    tokens.push_back(id);
  tokens.push_back(0xA9);
  EXPECT_EQ(parse_reply(*format->parser({}, {}), tokens), Reply("\uFFFD", "\uFFFD"));
}

}  // namespace
}  // namespace quern::testing
