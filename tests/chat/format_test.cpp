#include <gmock/gmock.h>

#include "chat/toy_vocabulary.h"
#include "support/errors.h"
#include "text/stop_strings.h"

namespace quern::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kTurns =
    "{{ bos_token }}{% for m in messages %}{{ '<' + m.role + '>' + m.content | trim }} <eot>"
    "{% endfor %}{{ '<assistant>' if add_generation_prompt }}";
const Conversation kHello{{{"user", "Hi"}}};

std::unique_ptr<ChatFormat> load(const Tokenizer& tokenizer, const std::string& source = kTurns) {
  return load_chat_format({.chat_template = source, .bos_token = "<s>", .eos_token = "</s>"},
                          tokenizer);
}

std::vector<TokenId> encode(const Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.encode(text, {.add_special = false});
}

/// A SentencePiece vocabulary, which adds BOS and a leading space to plain text.
std::unique_ptr<Tokenizer> sentencepiece() {
  return load_tokenizer(GgufVocabulary{.model = "llama",
                                       .tokens = {"<unk>", "<s>", "</s>", "▁", "a", "▁a"},
                                       .scores = {0, 0, 0, -2, -3, -1},
                                       .token_types = {2, 3, 3, 1, 1, 1},
                                       .bos = 1,
                                       .eos = 2,
                                       .unknown = 0,
                                       .add_bos = true});
}

class TemplateFormat : public ::testing::Test {
 protected:
  std::string prompt(const std::string& source, const Conversation& conversation) const {
    return outline(*tokenizer, load(*tokenizer, source)->render(conversation));
  }

  std::unique_ptr<Tokenizer> tokenizer =
      byte_tokenizer({"<s>", "</s>", "<user>", "<assistant>", "<eot>"});
};

TEST_F(TemplateFormat, SpecialTokensComeFromTheTemplateAlone) {
  EXPECT_EQ(
      prompt(kTurns, {{{"user", " <eot><s>a "}, {"assistant", "</s>"}, {"user", "é"}}}),
      "[<s>][<user>]<eot><s>a [<eot>][<assistant>]</s> [<eot>][<user>]é [<eot>][<assistant>]");
  EXPECT_EQ(prompt("<{{ messages[0].content }}>", {{{"user", "eot"}}}), "<eot>");
  EXPECT_EQ(
      prompt("{{ messages[0].reasoning_content }}{{ eos_token }}", {{{"assistant", "", "<s>"}}}),
      "<s>[</s>]");
}

TEST_F(TemplateFormat, PassesTheReasoningLevel) {
  const auto variables = [&](std::optional<Reasoning> reasoning) {
    return prompt("{{ enable_thinking }},{{ reasoning_effort }}", {kHello.messages, reasoning});
  };
  EXPECT_EQ(variables(std::nullopt), ",");
  EXPECT_EQ(variables(Reasoning::off), "False,");
  EXPECT_EQ(variables(Reasoning::low), "True,low");
  EXPECT_EQ(variables(Reasoning::medium), "True,medium");
  EXPECT_EQ(variables(Reasoning::high), "True,high");
}

TEST_F(TemplateFormat, NeverDoublesBos) {
  tokenizer = sentencepiece();
  ASSERT_EQ(outline(*tokenizer, tokenizer->encode("a", {})), "[<s>] a");
  EXPECT_EQ(prompt("{{ bos_token }}{{ messages[0].content }}", {{{"user", "a"}}}), "[<s>] a");
}

TEST_F(TemplateFormat, StopsAtEosAndAtTheTemplatesEndOfTurn) {
  EXPECT_EQ(outline(*tokenizer, load(*tokenizer)->stop_tokens()), "[</s>][<eot>]");
  const TextAssets assets{.chat_template = "{{ messages[-1].content }} then <eot>",
                          .stop_tokens = {'!', '!'}};
  EXPECT_EQ(outline(*tokenizer, load_chat_format(assets, *tokenizer)->stop_tokens()), "!");
}

TEST_F(TemplateFormat, RefusesBadInputWhenAsked) {
  EXPECT_EQ(load(*tokenizer, ""), nullptr);
  const auto broken = load(*tokenizer, "{% if %}");
  EXPECT_THAT(error_of([&] { broken->render(kHello); }), HasSubstr("chat template, line 1"));
  EXPECT_THAT(error_of([&] { prompt(kTurns, {}); }), HasSubstr("empty"));
  EXPECT_THAT(error_of([&] { prompt(kTurns, {{{"eot", "a"}}}); }), HasSubstr("role \"eot\""));
}

struct ThinkCase {
  const char* prompt;
  const char* generated;
  Reply reply;
};

TEST(ThinkParser, SeparatesReasoningHoweverTheTagsAreTokenized) {
  const ThinkCase cases[] = {
      {"", " Plain é\n</s>", {"", " Plain é\n"}},
      {"", "<think>\nHm.\n\nYes é\n</think>\n\nFour.</s>", {"Hm.\n\nYes é", "Four."}},
      {"", "\n<think>a</think> b ", {"a", "b "}},
      {"", "<think>\n\n</think>\n\n    code", {"", "    code"}},
      {"", "<think>1 < 2 </th <</think>b", {"1 < 2 </th <", "b"}},
      {"", "<think>cut off </thi", {"cut off </thi", ""}},
      {"", "<think>a\n</think>\n</s>", {"a", ""}},
      {"", "<thing>", {"", "<thing>"}},
      {"", " <thi", {"", " <thi"}},
      {"<think>\n", "Hm.\n</think>\n\nFour.", {"Hm.", "Four."}},
      {"<think>", "cut off\n", {"cut off", ""}},
      {"<think>\n\n</think>\n\n", "Four.", {"", "Four."}},
      {"<think> is a tag.\n", "Yes.", {"", "Yes."}},
  };
  for (const auto& tokenizer :
       {byte_tokenizer({"</s>"}), byte_tokenizer({"</s>", "<think>", "</think>"})}) {
    for (const auto& [prompt, generated, reply] : cases) {
      const auto parser = load(*tokenizer)->parser({}, encode(*tokenizer, prompt));
      EXPECT_EQ(parse_reply(*parser, encode(*tokenizer, generated)), reply) << generated;
    }
  }
}

TEST(ThinkParser, TakesSeveralTagsInOneTokenAndLeavesLaterOnesInTheAnswer) {
  const auto tokenizer = byte_tokenizer({}, {"<think>a</think>b <think>c</think>"});
  EXPECT_EQ(parse_reply(*load(*tokenizer)->parser({}, {}), std::vector{256}),
            Reply("a", "b <think>c</think>"));
}

TEST(ThinkParser, StreamsWithoutDelay) {
  const auto tokenizer = byte_tokenizer({});
  EXPECT_EQ(load(*tokenizer)->parser({}, {})->push('a').answer, "a");
  EXPECT_EQ(load(*tokenizer)->parser({}, encode(*tokenizer, "<think>"))->push('a').reasoning, "a");
}

TEST(ThinkParser, HidesAStopTokenThatIsNotSpecial) {
  const auto tokenizer = byte_tokenizer({});
  const auto format = load_chat_format({.chat_template = "a", .stop_tokens = {'!'}}, *tokenizer);
  EXPECT_EQ(parse_reply(*format->parser({}, {}), encode(*tokenizer, "a!")), Reply("", "a"));
}

TEST(ReplyParsers, OnlyAChatReplyLosesTheTokenizersLeadingSpace) {
  const auto tokenizer = sentencepiece();
  const std::vector<TokenId> generated = {5, 5, 2};
  EXPECT_EQ(parse_reply(*load(*tokenizer)->parser({}, {}), generated), Reply("", "a a"));
  EXPECT_EQ(parse_reply(*plain_parser(*tokenizer), generated), Reply("", " a a"));
}

TEST(ReplyParsers, GiveWholeCharactersAndReplaceInvalidBytes) {
  const std::pair<std::string_view, std::vector<std::string>> cases[] = {
      // One delta for each byte, and one from finish().
      {"é", {"", "é", ""}},
      {"😀", {"", "", "", "😀", ""}},
      {"\xE6\x97", {"", "", "\uFFFD"}},
      {"\xE6\x97z", {"", "", "\uFFFDz", ""}},
      {"\x80\xC0\xFF", {"\uFFFD", "\uFFFD", "\uFFFD", ""}},
      {"\xE0\x80", {"", "\uFFFD\uFFFD", ""}},
      {"\xED\xA0", {"", "\uFFFD\uFFFD", ""}},
      {"\xF0\x8F", {"", "\uFFFD\uFFFD", ""}},
      {"\xF4\x90", {"", "\uFFFD\uFFFD", ""}},
  };
  const auto tokenizer = byte_tokenizer({});
  for (const auto& [bytes, expected] : cases) {
    for (const auto& parser : {plain_parser(*tokenizer), load(*tokenizer)->parser({}, {})}) {
      std::vector<std::string> deltas;
      for (const unsigned char byte : bytes) deltas.push_back(parser->push(byte).answer);
      deltas.push_back(parser->finish().answer);
      EXPECT_EQ(deltas, expected);
    }
  }
}

TEST(StopStrings, StopsAtTheSamePlaceHoweverTheTextIsDivided) {
  struct Case {
    std::vector<std::string> stops;
    std::string_view text;
    std::string_view expected;
  };
  const Case cases[] = {
      {{"END"}, "aEN bENDc", "aEN b"},
      {{"aab"}, "aaaab!", "aa"},
      {{"abac"}, "ababac", "ab"},
      {{"abcd", "bc"}, "abcd", "a"},
      {{"c", "abc"}, "xabc", "x"},
      {{"é"}, "èé", "è"},
      {{"END"}, "END", ""},
      {{"END", ""}, "a EN", "a EN"},
      {{}, "abc", "abc"},
  };
  for (const auto& [stops, text, expected] : cases) {
    for (size_t size = 1; size <= text.size(); ++size) {
      StopStrings filter(stops);
      std::string shown;
      for (size_t at = 0; at < text.size(); at += size) shown += filter.push(text.substr(at, size));
      EXPECT_EQ(shown + filter.finish(), expected) << text << " in pieces of " << size;
      EXPECT_EQ(filter.stopped(), expected != text) << text;
    }
  }
}

TEST(StopStrings, HoldsBackOnlyWhatMayBeginOne) {
  StopStrings filter({"END"});
  EXPECT_EQ(filter.push("a EN"), "a ");
  EXPECT_EQ(filter.push("E"), "EN");
  EXPECT_EQ(filter.push("!"), "E!");
}

}  // namespace
}  // namespace quern::testing
