#include "engine/reply.h"

#include <gmock/gmock.h>

#include "support/files.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using Part = TokenOdds::Part;

// Reads scripted tokens, with a vocabulary that has tokens for parts of characters.
class Replies : public ::testing::Test {
 protected:
  static const std::filesystem::path& with_files(const TemporaryFolder& folder) {
    folder.write("config.json", R"({"model_type": "qwen3"})");
    folder.write("chat_template.jinja", "{{ messages[0].content }}");
    folder.write("tokenizer.json", R"({"model": {"type": "BPE", "merges": [],
        "vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "Â": 4, "©": 5}},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "decoder": {"type": "ByteLevel"},
        "added_tokens": [{"id": 6, "content": "<s>", "special": true},
                         {"id": 7, "content": "</s>", "special": true},
                         {"id": 8, "content": "<think>", "special": false},
                         {"id": 9, "content": "</think>", "special": false},
                         {"id": 10, "content": "<tool_call>", "special": false},
                         {"id": 11, "content": "</tool_call>", "special": false}]})");
    return folder.path();
  }

  TokenId token(std::string_view bytes) const {
    for (TokenId id = 0; id < prompter_.tokenizer().size(); ++id) {
      if (prompter_.tokenizer().bytes(id) == bytes) return id;
    }
    fail(Fault::internal, "the vocabulary lacks {:?}", bytes);
  }

  Reply read(const std::vector<std::string_view>& script, ReplyOptions options = {}) {
    options.alternatives = 0;
    ReplyReader reader(prompter_.chat_without_grammar(conversation_, {}), options);
    for (size_t at = 0; !reader.finished(); ++at) {
      const Odds odds{.drawn = {token(script[at]), -1}};
      Event event{.token = odds.drawn.token, .odds = &odds};
      if (at + 1 == script.size()) event.finish = Finish::length;
      pieces_.push_back(reader.push(event).answer);
      for (const TokenOdds& each : reader.new_odds()) told_.emplace_back(each.part, each.offset);
    }
    return reader.take_reply();
  }

  TemporaryFolder folder_;
  Prompter prompter_{with_files(folder_)};
  Conversation conversation_{{{"user", "ab"}}};
  std::vector<std::string> pieces_;
  std::vector<std::pair<Part, int64_t>> told_;
};

TEST_F(Replies, SayWhereEachTokensTextWent) {
  const Reply reply = read({"<think>", "a", "</think>", "b", "\xc2", "\xa9", "c", "</s>"});
  EXPECT_EQ(reply.reasoning, "a");
  EXPECT_EQ(reply.answer, "b©c");
  EXPECT_EQ(reply.reasoning_tokens, 3);
  const std::vector<std::pair<Part, int64_t>> expected{
      {Part::reasoning, 0}, {Part::reasoning, 0}, {Part::reasoning, 0}, {Part::answer, 0},
      {Part::answer, 1},    {Part::answer, 1},    {Part::answer, 2},    {Part::other, 3}};
  EXPECT_EQ(told_, expected);
}

TEST_F(Replies, ReleaseWhatWasHeldBackWithTheLastToken) {
  const Reply reply = read({"a", "b", "\xc2"}, {.stop_strings = {"bc"}});
  EXPECT_THAT(pieces_, ElementsAre("a", "", "b\uFFFD"));
  EXPECT_EQ(reply.finish, Finish::length);
  EXPECT_EQ(reply.stop_string, std::nullopt);
  EXPECT_EQ(told_.back().first, Part::answer);
}

TEST_F(Replies, StopInTheAnswerButNotInTheReasoning) {
  const Reply reply =
      read({"<think>", "b", "c", "</think>", "a", "b", "c", "d"}, {.stop_strings = {"x", "bc"}});
  EXPECT_EQ(reply.reasoning, "bc");
  EXPECT_EQ(reply.answer, "a");
  EXPECT_EQ(reply.stop_string, "bc");
  EXPECT_EQ(reply.tokens.size(), 7);
}

TEST_F(Replies, KeepAMalformedCallInItsPlace) {
  conversation_.tools = {Tool{R"({"name": "f"})"}};
  const Reply reply = read({"a", "<tool_call>", "b", "</tool_call>", "c"});
  EXPECT_EQ(reply.answer, "ac");
  EXPECT_THAT(reply.malformed_calls, ElementsAre("b"));
  EXPECT_EQ(reply.content, "abc");
}

TEST_F(Replies, SpellTokensWithOffsetsInCharacters) {
  const std::vector tokens{token("<s>"), token("\xc2"), token("\xa9"), token("</s>"),
                           token("\xc2")};
  const Spelling spelling = spell(prompter_.tokenizer(), tokens, /*silent=*/1);
  EXPECT_EQ(spelling.text, "©</s>\uFFFD");
  EXPECT_THAT(spelling.offsets, ElementsAre(0, 0, 0, 1, 5, 6));
}

}  // namespace
}  // namespace quern::testing
