// Who gets the device when several want it.
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "engine/served.h"
#include "engine/service/turns.h"

namespace quern::testing {
namespace {

using hosting::Turns;

TEST(Turns, AreEvenInTimeWhateverThePieces) {
  constexpr std::array kPieces{1ms, 5ms, 30ms};
  Turns turns;
  std::array<double, kPieces.size()> seconds{};
  std::atomic<int> pieces = 0;
  std::atomic<int> working = 0;
  std::atomic<int> overlaps = 0;
  const Stopwatch whole;
  const auto work = [&](size_t index) {
    Turns::Seat seat(turns);
    for (seat.take(); whole.seconds() < 1.5; seat.take()) {
      const Stopwatch piece;
      if (++working > 1) ++overlaps;
      std::this_thread::sleep_for(kPieces[index]);
      --working;
      ++pieces;
      seconds[index] += piece.seconds();
    }
  };
  {
    const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)};
  }
  for (const double share : seconds) EXPECT_NEAR(share, 0.5, 0.2);
  EXPECT_LT(overlaps, pieces / 4);  // none, unless the machine stalls a piece for kLongestPiece
}

TEST(Turns, AreLostByAPieceThatOverruns) {
  Turns turns;
  Turns::Seat slow(turns);
  const Stopwatch stopwatch;
  slow.take();
  auto other = std::async(std::launch::async, [&] { Turns::Seat(turns).take(); });
  EXPECT_EQ(other.wait_for(kPatience), std::future_status::ready);
  EXPECT_GE(std::chrono::duration<double>(stopwatch.seconds()), Turns::kLongestPiece);
  slow.leave();
}

// A long chat and a long `other` job must both get on, and either alone would take many seconds.
template <typename Job>
void expect_even_shares(Served& served, const ModelSource& model, Job other) {
  served.gate(kChat).delay = 10ms;
  served.gate(model).delay = 40ms;
  const Started rival(std::move(other));
  const Started chat(served->generate(continuing("a", 500)));
  const auto seconds = [&](const ModelSource& of) { return served.statistics(of).device_seconds; };
  // Time is counted as a piece ends, and under a sanitizer the rival's pieces take seconds.
  ASSERT_TRUE(eventually([&] { return seconds(model) > 1; }));
  EXPECT_NEAR(seconds(kChat) / (seconds(kChat) + seconds(model)), 0.5, 0.25);
  EXPECT_FALSE(chat.has_ended() || rival.has_ended());
}

TEST(ServiceSharing, GivesChatAndPicturesEqualTime) {
  Served served({kChat, kPaint});
  expect_even_shares(served, kPaint, served->paint(painting(200)));
}

TEST(ServiceSharing, GivesChatAndEmbeddingEqualTime) {
  Served served({kChat, kEmbed});
  expect_even_shares(served, kEmbed, served->embed(embedding(2048)));
}

TEST(ServiceSharing, PutsStepsBetweenATowersPictures) {
  Served served({kChat});
  Gate& gate = served.gate(kChat);
  gate.hold_after(1);
  const Started talk(served->generate(continuing("a", 400)));
  gate.wait_until_holding();
  std::vector<Started<GenerationUpdate, Generation>> looks;
  for (const char* file : {"wide.png", "tall.png", "frame-0.png"}) {
    looks.emplace_back(served->generate({"", {asking("a", file)}, 1, 1}));
  }
  gate.open();
  for (const auto& look : looks) look.result();
  talk.result();
  std::string order;
  for (const Gate::Step& step : gate.steps()) order += step.whole_sequences ? 'T' : 's';
  EXPECT_EQ(std::ranges::count(order, 'T'), 3);
  EXPECT_EQ(order.find("TT"), std::string::npos) << order;
  EXPECT_EQ(order.find('T'), 2) << order;
}

TEST(ServiceSharing, BatchesSmallEmbeddingJobsAheadOfALargeOnesEnd) {
  Served served({kEmbed});
  Gate& gate = served.gate(kEmbed);
  gate.hold_after(0);
  const Started large(served->embed(embedding(1000)));
  gate.wait_until_holding();
  const std::array small{Started(served->embed(embedding(1))), Started(served->embed(embedding(2))),
                         Started(served->embed(embedding(1)))};
  gate.hold_after(2);
  for (const auto& job : small) EXPECT_EQ(job.fault(), std::nullopt);
  EXPECT_FALSE(large.has_ended());
}

TEST(ServiceSharing, StartsAQuestionBeforeAllOfAnotherJobsChoices) {
  Served served({kChat}, {.streams = 2});
  Gate& gate = served.gate(kChat);
  gate.hold_after(0);
  GenerationRequest many = continuing("a", 2);
  many.choices = 100;
  const Started crowd(served->generate(many));
  gate.wait_until_holding();
  const Started question(served->generate(continuing("b", 2)));
  gate.hold_after(10);
  EXPECT_EQ(question.fault(), std::nullopt);
  EXPECT_FALSE(crowd.has_ended());
}

}  // namespace
}  // namespace quern::testing
