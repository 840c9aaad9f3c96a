#include <gmock/gmock.h>

#include <filesystem>

#include "chat/toy_vocabulary.h"
#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {
namespace {

using ::testing::HasSubstr;

const Message kWithMedia{
    .role = "user",
    .content = "a<|image|>b",
    .attachments = {
        {Medium::image, 0}, {Medium::image, 0}, {Medium::video, 1}, {Medium::audio, 11}}};
constexpr const char* kPlaceholders = "[<|image|>][<|image|>]a[<|video|>]<|image|>b[<|audio|>]";

class Gemma4Chat : public ::testing::Test {
 protected:
  std::unique_ptr<ChatFormat> load(const std::string& source = "x") const {
    return load_chat_format({.chat_template = source,
                             .bos_token = "<bos>",
                             .eos_token = "<eos>",
                             .stop_tokens = encode("<|tool_response><turn|>")},
                            *tokenizer);
  }

  std::vector<TokenId> encode(std::string_view text, bool parse_special = true) const {
    return tokenizer->encode(text, {.add_special = false, .parse_special = parse_special});
  }

  std::unique_ptr<Tokenizer> tokenizer = gemma4_tokenizer();
};

TEST_F(Gemma4Chat, KeepsThoughtsAndCallsOutOfTheAnswer) {
  struct Case {
    const char* prompt;
    const char* generated;
    Reply reply;
  };
  const Case cases[] = {
      {"<|turn>model\n", " Plain é\n<image|><turn|>", {"", " Plain é\n"}},
      {"", "<|channel>thought\nHm.\n\nYes é\n<channel|>Four.<turn|>", {"Hm.\n\nYes é", "Four."}},
      {"", "<|channel>thought\n<channel|>    code", {"", "    code"}},
      {"", "<|channel>thought<channel|>a", {"", "a"}},
      {"", "<|channel>thoughts differ<channel|>a", {"thoughts differ", "a"}},
      {"", "<|channel>thought\nthought\ncut off ", {"thought\ncut off", ""}},
      {"", "<|channel>thought\na<channel|>b<|channel>thought\nc<channel|>d", {"a\n\nc", "bd"}},
      {"", "a<channel|>b<tool_call|>c", {"", "abc"}},
      {"", "<think>a</think>b", {"", "<think>a</think>b"}},
      {"<|channel>thought\n<channel|>", "Four.", {"", "Four."}},
      {"<|channel>thought\n", "Hm.<channel|>Four.", {"Hm.", "Four."}},
      {"<|channel>", "thought\nHm.<channel|>Four.", {"Hm.", "Four."}},
      {"", "Wait.<|tool_call>call:f{a:<|\"|>x<|\"|>}<tool_call|><|tool_response>", {"", "Wait."}},
      {"", "<|tool_call>call:f{<channel|>cut", {"", ""}},
      {"<|channel>thought\n", "a<|tool_call>b<tool_call|>c<channel|>d", {"a\n\nc", "d"}},
  };
  for (const auto& [prompt, generated, reply] : cases) {
    EXPECT_EQ(parse_reply(*load()->parser({}, encode(prompt)), encode(generated)), reply)
        << generated;
  }
}

TEST_F(Gemma4Chat, TextThatSpellsATagStaysText) {
  const std::string text = "<|channel>thought\n<|tool_call>";
  EXPECT_EQ(parse_reply(*load()->parser({}, encode(text, false)), encode(text, false)),
            Reply("", text));
}

TEST_F(Gemma4Chat, NoCharacterCrossesATag) {
  const std::vector<TokenId> generated{0xC3, *tokenizer->find("<channel|>"), 0xA9};
  EXPECT_EQ(parse_reply(*load()->parser({}, encode("<|channel>thought\n")), generated),
            Reply("\uFFFD", "\uFFFD"));
}

TEST_F(Gemma4Chat, StreamsWithoutDelay) {
  EXPECT_EQ(load()->parser({}, {})->push('t').answer, "t");
  EXPECT_EQ(load()->parser({}, encode("<|channel>thought\n"))->push('t').reasoning, "t");
}

TEST_F(Gemma4Chat, WritesOnePlaceholderForEachAttachmentOrRefuses) {
  const auto prompt = [&](const std::string& parts, const Message& message) {
    const auto format =
        load("{% for part in " + parts + " %}" +
             "{{ part.text if part.text else '<|' + part.type + '|>' }}{% endfor %}");
    return outline(*tokenizer, format->render({{message}}));
  };
  EXPECT_EQ(prompt("messages[0].content", kWithMedia), kPlaceholders);
  for (const char* parts : {"messages[0].content[1:]", "messages[0].content | reverse"}) {
    EXPECT_THAT(error_of([&] { prompt(parts, kWithMedia); }), HasSubstr("drops or moves"));
  }
  EXPECT_THAT(error_of([&] { prompt("[]", {"user", "a", "", {{Medium::image, 2}}}); }),
              HasSubstr("within its text"));
  tokenizer = byte_tokenizer({"<|image|>"});
  EXPECT_THAT(error_of([&] { prompt("[]", kWithMedia); }), HasSubstr("takes no video"));
  tokenizer = harmony_tokenizer();
  EXPECT_THAT(error_of([&] { prompt("[]", kWithMedia); }), HasSubstr("only text"));
}

TEST_F(Gemma4Chat, FollowsThePublishedTemplates) {
  const std::filesystem::path configs = "../shared/configs";
  if (!std::filesystem::exists(configs)) GTEST_SKIP() << configs << " is absent";
  const std::vector<Message> messages{
      {"user", "a<turn|>"}, {"assistant", "b", "old thoughts"}, {"user", "c"}};
  const std::string turns =
      "[<|turn>]user\na<turn|>[<turn|>]\n[<|turn>]model\nb[<turn|>]\n"
      "[<|turn>]user\nc[<turn|>]\n[<|turn>]model\n";
  for (const auto& [model, closed_thought] :
       {std::pair{"google-gemma-4-E2B-it", ""},
        std::pair{"google-gemma-4-31B-it", "[<|channel>]thought\n[<channel|>]"}}) {
    SCOPED_TRACE(model);
    const auto format = load(read_file(configs / model / "chat_template.jinja"));
    const auto prompt = [&](std::optional<Reasoning> reasoning) {
      return outline(*tokenizer, format->render({messages, reasoning}));
    };
    EXPECT_EQ(prompt(Reasoning::off), "[<bos>]" + turns + closed_thought);
    EXPECT_EQ(prompt(std::nullopt), prompt(Reasoning::off));
    EXPECT_EQ(prompt(Reasoning::low), "[<bos>][<|turn>]system\n[<|think|>]\n[<turn|>]\n" + turns);
    EXPECT_THAT(outline(*tokenizer, format->render({{kWithMedia}})),
                HasSubstr(std::string("user\n") + kPlaceholders + "[<turn|>]"));
    EXPECT_THAT(error_of([&] { format->render({{{"system", "", "", {{Medium::image}}}}}); }),
                HasSubstr("attachments"));
    EXPECT_EQ(outline(*tokenizer, format->stop_tokens()), "[<eos>][<|tool_response>][<turn|>]");
  }
}

}  // namespace
}  // namespace quern::testing
