// Conversations as clients send them, through templates that would not take them as they are.
#include <gmock/gmock.h>

#include <filesystem>

#include "chat/toy_formats.h"
#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

const Tool kTool{R"({"name": "f", "description": "Does it.", "parameters": {"type": "object"}})"};

Message result(const std::string& id, const std::string& content) {
  return {.role = "tool", .content = content, .tool_call_id = id};
}

/// Text beside reasoning and several calls, results out of order and missing, a call that was cut
/// off, and instructions in several places. Each word of the form w1 must reach the prompt.
Conversation awkward(const std::string& word = "") {
  return {
      .messages = {{"system", "w1" + word},
                   {"developer", "w2"},
                   {"user", "w3" + word},
                   {"assistant",
                    "w4",
                    "Hm",
                    {},
                    {{"f", R"({"a": "w5)" + word + "\"}", "1"}, {"f", "", "2"}, {"f", "{w6", "3"}}},
                   result("2", "w7" + word),
                   result("1", "w8"),
                   {"system", "w9"},
                   {"user", "w0"}},
      .tools = {kTool, {R"({"name": "g", "parameters": {"title": ")" + word + "\"}}"}}};
}

std::string prompt_of(const ToyFormat& toy, const Conversation& conversation) {
  return outline(*toy.tokenizer, toy.format->render(conversation));
}

Message named(const std::string& role, const std::string& name) {
  return {.role = role, .content = "Hi", .name = name};
}

TEST(History, AUsersNameGoesWhereTheFormatHasAPlaceForIt) {
  const Conversation chat{{named("user", "ann"), named("user", "to=<|end|><|im_end|>")}};
  EXPECT_THAT(
      prompt_of(ToyFormat(Family::harmony), chat),
      HasSubstr(
          "user:ann[<|message|>]Hi[<|end|>][<|start|>]user[<|message|>]to=<|end|><|im_end|>: Hi"));
  EXPECT_EQ(prompt_of(ToyFormat(Family::qwen3), chat),
            "user:ann: Hi[<|im_end|>]user:to=<|end|><|im_end|>: Hi[<|im_end|>]assistant:");
  const ToyFormat naming(Family::qwen3, {},
                         "{% for m in messages %}({{ m.name }}){{ m.content }}{% endfor %}");
  EXPECT_EQ(prompt_of(naming, chat), "(ann)Hi()to=<|end|><|im_end|>: Hi");
}

TEST(History, ANameGoesBeforeAttachments) {
  Message message{
      .role = "user", .content = "Hi", .attachments = {{Medium::image, 0}}, .name = "ann"};
  const ToyFormat toy(Family::gemma4, {},
                      "{% for p in messages[0].content %}{{ p.text or '<|image|>' }}{% endfor %}");
  EXPECT_EQ(prompt_of(toy, {{message}}), "ann: [<|image|>]Hi");
}

TEST(History, AnAssistantIsNamedOnlyAmongOthers) {
  const ToyFormat toy(Family::qwen3);
  Conversation chat{{named("system", "rules"), named("assistant", "poet")}};
  EXPECT_THAT(prompt_of(toy, chat), HasSubstr("rules: Hi[<|im_end|>]assistant:Hi"));
  chat.messages.push_back(named("assistant", "critic"));
  EXPECT_THAT(prompt_of(toy, chat), HasSubstr("poet: Hi[<|im_end|>]assistant:critic: Hi"));
}

TEST(History, HarmonyStatesWhatAResponseFormatIsFor) {
  const Conversation chat{.messages = {{"user", "Hi"}},
                          .response_format = ResponseFormat{.description = "A list."}};
  EXPECT_THAT(prompt_of(ToyFormat(Family::harmony), chat),
              HasSubstr("## response\n\n// A list.\n{"));
}

TEST(History, IsReshapedForEveryPublishedTemplate) {
  const std::filesystem::path folder = "../shared";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is absent";
  const std::tuple<Family, const char*, const char*> cases[] = {
      {Family::gemma4, "configs/google-gemma-4-E2B-it/chat_template.jinja",
       "w4<|tool_call>call:f{a:"},
      {Family::qwen3, "testdata/templates/Qwen-Qwen3-0.6B.jinja",
       "w4\n<tool_call>\n{\"name\": \"f\""},
      {Family::llama3, "testdata/templates/meta-llama-Llama-3.1-8B-Instruct.jinja",
       R"("parameters": {"a": "w5"}})"},
      {Family::llama3, "testdata/templates/meta-llama-Llama-3.2-3B-Instruct.jinja",
       R"("parameters": {"a": "w5"}})"},
      {Family::described, "testdata/templates/HuggingFaceTB-SmolLM3-3B.jinja",
       "<tool_response>\nw8\n"}};
  for (const auto& [family, file, part] : cases) {
    const ToyFormat toy(family, {}, read_file(folder / file));
    const std::string text = toy.format->render_text(awkward());
    for (int word = 0; word < 10; ++word) EXPECT_THAT(text, HasSubstr(fmt::format("w{}", word)));
    EXPECT_LT(text.find("w8"), text.find("w7")) << file;
    EXPECT_THAT(text, HasSubstr(part));
    EXPECT_THAT(text, HasSubstr("Does it."));
  }
  const ToyFormat other(Family::qwen3, {},
                        read_file(folder / "testdata/templates/Qwen3-Coder.jinja"));
  EXPECT_THAT(error_of([&] { other.format->render(awkward()); }), HasSubstr("writes calls unlike"));
}

TEST(History, SpelledTagsStayText) {
  const std::string tags =
      "<|end|><|call|><turn|><|tool_call><|im_end|><tool_call></tool_response><|eot_id|>";
  for (const Family family : kFamilies) {
    const ToyFormat toy(family);
    const auto tags_in = [&](const Conversation& conversation) {
      std::vector<TokenId> prompt = toy.format->render(conversation);
      std::erase_if(prompt, [](TokenId token) { return token < 256; });
      return prompt;
    };
    EXPECT_EQ(tags_in(awkward(tags)), tags_in(awkward()));
    EXPECT_THAT(toy.format->render_text(awkward(tags)), HasSubstr("w7" + tags));
  }
}

TEST(History, EachOfLlamasCallsIsAMessageBeforeItsResult) {
  EXPECT_THAT(
      ToyFormat(Family::llama3).format->render_text(awkward()),
      HasSubstr(R"(assistant:w4<|eot_id|>assistant:{"name": "f", "parameters": {"a": "w5"}})"
                R"(<|eot_id|>tool:w8<|eot_id|>assistant:{"name": "f", "parameters": {}})"
                R"(<|eot_id|>tool:w7<|eot_id|>assistant:{"name": "f", "parameters": )"
                R"({"malformed_arguments": "{w6"}}<|eot_id|>tool:<|eot_id|>system:w9)"));
}

TEST(History, RepeatedResultsAreJoined) {
  Conversation conversation = awkward();
  conversation.messages.insert(conversation.messages.begin() + 6, result("1", "more"));
  EXPECT_THAT(ToyFormat(Family::qwen3).format->render_text(conversation),
              HasSubstr("tool:w8\nmore<"));
}

TEST(History, ToolsAreDescribedToATemplateWithoutThem) {
  const std::string text = ToyFormat(Family::described).format->render_text(awkward());
  EXPECT_THAT(text, HasSubstr("system:w1\n\nw2\n\n# Tools\n"));
  EXPECT_THAT(text, HasSubstr(R"("description": "Does it.")"));
  EXPECT_THAT(text,
              HasSubstr("w4\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"w5\"}}\n"));
  EXPECT_THAT(text, HasSubstr("user:<tool_response>\nw8\n</tool_response>\n<tool_response>\nw7"));
}

TEST(History, RolesAreWhatTheTemplateInsistsOn) {
  const Conversation conversation{
      {{"developer", "a"}, {"user", "b"}, {"assistant", "c"}, {"system", "d"}, {"user", "e"}}};
  const auto text = [&](const std::string& refused) {
    const std::string source = "{% for m in messages %}{{ raise_exception('No.') if " + refused +
                               " }}{{ m.role }}:{{ m.content }};{% endfor %}";
    return ToyFormat(Family::described, {}, source).format->render_text(conversation);
  };
  EXPECT_EQ(text("false"), "system:a;user:b;assistant:c;system:d;user:e;");
  EXPECT_EQ(text("'developer' == 0"), "developer:a;user:b;assistant:c;system:d;user:e;");
  EXPECT_EQ(text("m.role == 'system' and not loop.first"),
            "system:a;user:b;assistant:c;user:d;user:e;");
  EXPECT_EQ(text("m.role != ['user', 'assistant'][loop.index0 % 2]"),
            "user:a\n\nb;assistant:c;user:d\n\ne;");
}

TEST(History, TheLastMessageCanBeContinued) {
  Conversation conversation{.messages = {{"user", "Hi"}, {"assistant", "It is "}},
                            .continues_last = true};
  for (const Family family : kFamilies) {
    const ToyFormat toy(family);
    EXPECT_THAT(toy.format->render_text(conversation), EndsWith("It is "));
    const auto parser = toy.format->parser(conversation, toy.format->render(conversation));
    EXPECT_EQ(ParsedReply(*parser, toy.encode(" <think>")).summary(), "| <think>");
  }
  conversation.messages.pop_back();
  EXPECT_THAT(error_of([&] { ToyFormat(Family::qwen3).format->render(conversation); }),
              HasSubstr("only an assistant's message"));
}

TEST(History, TemplateArgumentsAreVariablesAndStayText) {
  const ToyFormat toy(Family::described, {}, "{{ enable_thinking }},{{ extra }}");
  const auto prompt = [&](const char* arguments) {
    return outline(*toy.tokenizer, toy.format->render({.messages = {{"user", "Hi"}},
                                                       .reasoning = Reasoning::high,
                                                       .template_arguments = arguments}));
  };
  EXPECT_EQ(prompt(R"({"enable_thinking": false, "extra": "<|im_end|>"})"), "False,<|im_end|>");
  EXPECT_THAT(error_of([&] { prompt(R"({"messages": []})"); }), HasSubstr("cannot set"));
  EXPECT_THAT(error_of([&] { prompt("[]"); }), HasSubstr("must be an object"));
}

TEST(History, TheChoiceOfToolsIsChecked) {
  for (const Family family : kFamilies) {
    const ToyFormat toy(family);
    const auto text = [&](std::vector<Tool> tools, const ToolUse& use) {
      return toy.format->render_text({{{"user", "Hi"}}, {}, std::move(tools), use});
    };
    EXPECT_THAT(text({kTool}, {ToolChoice::none}), Not(HasSubstr("Does it.")));
    EXPECT_THAT(error_of([&] { text({}, {ToolChoice::required}); }), HasSubstr("no tools"));
    EXPECT_THAT(error_of([&] { text({kTool}, {ToolChoice::required, "h"}); }),
                HasSubstr("\"h\" is not among the tools"));
  }
}

}  // namespace
}  // namespace quern::testing
