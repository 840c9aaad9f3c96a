// A model that would reason for ever, in each format, under a budget.
#include <gmock/gmock.h>

#include <algorithm>

#include "chat/toy_formats.h"
#include "text/reasoning_budget.h"

namespace quern::testing {
namespace {

constexpr int kBudget = 6;
const Tool kTool{R"({"name": "f", "parameters": {"type": "object"}})"};

class BoundedReply {
 public:
  BoundedReply(Family family, Conversation conversation = {})
      : toy_(family), conversation_(std::move(conversation)) {
    conversation_.messages = {{"user", "Well?"}};
    const ChatFormat& format = *toy_.format;
    prompt_ = format.render(conversation_);
    const auto grammar = format.grammar(conversation_, prompt_);
    constraint_ = within_budget(grammar ? grammar->start() : nullptr,
                                {kBudget, format.reasoning_exit(conversation_)},
                                format.parser(conversation_, prompt_), toy_.tokenizer->size());
  }

  BoundedReply& write(std::string_view text) {
    for (const TokenId token : toy_.encode(text)) {
      EXPECT_THAT(allowed(), ::testing::Contains(token)) << text;
      take(token);
    }
    return *this;
  }

  /// Writes letters while it may, and then whatever it has no choice in.
  BoundedReply& ramble() {
    for (int left = 100; left > 0 && allowed().size() > 1; --left) take('x');
    for (int left = 100; left > 0 && allowed().size() == 1; --left) take(allowed().front());
    return *this;
  }

  bool allows(std::string_view tag) {
    return std::ranges::count(allowed(), toy_.encode(tag).at(0)) > 0;
  }
  bool is_free() const { return constraint_->is_free(); }
  std::string summary() const {
    return ParsedReply(*toy_.format->parser(conversation_, prompt_), reply_).summary();
  }

 private:
  std::vector<TokenId> allowed() {
    std::vector<uint32_t> mask(toy_.tokenizer->size() / 32 + 2);
    constraint_->fill_mask(mask);
    std::vector<TokenId> tokens;
    for (TokenId token = 0; token < std::ssize(mask) * 32; ++token) {
      if ((mask[token / 32] >> (token % 32) & 1) != 0) tokens.push_back(token);
    }
    EXPECT_TRUE(!tokens.empty() && tokens.back() < toy_.tokenizer->size());
    return tokens;
  }

  void take(TokenId token) { constraint_->accept(reply_.emplace_back(token)); }

  ToyFormat toy_;
  Conversation conversation_;
  std::vector<TokenId> prompt_;
  std::vector<TokenId> reply_;
  std::unique_ptr<Constraint> constraint_;
};

constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>";
const std::pair<Family, std::string_view> kOpenings[] = {{Family::harmony, kAnalysis},
                                                         {Family::gemma4, "<|channel>"},
                                                         {Family::qwen3, "<think>"},
                                                         {Family::described, "<think>"}};

TEST(Budget, ClosesTheReasoningInEveryFormat) {
  for (const auto& [family, opening] : kOpenings) {
    BoundedReply reply(family);
    EXPECT_TRUE(reply.write(opening).is_free()) << opening;
    EXPECT_EQ(reply.ramble().write("Yes").summary(), "xxxxx|Yes") << opening;
  }
}

TEST(Budget, LeavesAloneAReplyThatStaysWithinIt) {
  BoundedReply reply(Family::qwen3);
  EXPECT_TRUE(reply.write("<think>ab</think>A long answer").is_free());
  EXPECT_EQ(reply.summary(), "ab|A long answer");
}

TEST(Budget, HandsOverToTheSchema) {
  for (const auto& [family, opening] : std::span(kOpenings).first(3)) {
    BoundedReply reply(family, {.response_format = ResponseFormat{R"({"enum": [12, 34]})"}});
    EXPECT_FALSE(reply.write(opening).ramble().allows("x")) << opening;
    EXPECT_EQ(reply.write("34").summary(), "xxxxx|34") << opening;
  }
}

TEST(Budget, LetsHarmonyCallAToolButNotReasonOn) {
  BoundedReply calling(Family::harmony, {.tools = {kTool}});
  calling.write(kAnalysis).ramble().write(
      " to=functions.f<|channel|>commentary<|message|>{}<|call|>");
  EXPECT_EQ(calling.summary(), "xxxxx||f {}...");
  BoundedReply stubborn(Family::harmony, {.tools = {kTool}});
  stubborn.write(kAnalysis).ramble().write(kAnalysis).ramble().write("Yes");
  EXPECT_EQ(stubborn.summary(), "xxxxx|Yes");
}

TEST(Budget, KeepsGemmaFromOpeningAnotherChannel) {
  EXPECT_FALSE(BoundedReply(Family::gemma4).write("<|channel>").ramble().allows("<|channel>"));
}

}  // namespace
}  // namespace quern::testing
