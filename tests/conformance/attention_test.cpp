#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "conformance/attention_cases.h"
#include "conformance/device.h"

namespace quern::conformance {
namespace {

TEST_P(Conformance, AttentionOfEveryHeadSize) {
  for (const int size : {32, 64, 80, 128, 256, 512}) {
    Scenario scenario(kVocabulary);
    trace(scenario, {.size = size, .kv_heads = size > 128 ? 1 : 2, .group = 2}, kRagged);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionOfEveryGroupSize) {
  for (const int group : {1, 3, 8, 16}) {
    for (const int size : {64, 128}) {
      Scenario scenario(kVocabulary);
      trace(scenario, {size, group > 3 ? 1 : 3, group, {}, size == 64}, kRagged);
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, AttentionWindowsEndExactly) {
  for (const int behind : {0, 1, 15, 63, 64, 127, 128}) {
    Scenario scenario(kVocabulary);
    // The first token that loses a key, and its neighbours; windows that start on a page.
    trace(scenario, {.group = 2, .window = {behind, 0}, .sinks = behind % 2 == 1},
          {{0, behind, 640 + behind, 5000}, {{150, 0, 0, 70}, {1, 1, 1, 1}, {0, 1, 1, 0}}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionThatLooksAhead) {
  for (const Window window : {Window{5, 5}, {64, 64}, {kUnbounded, 3}, {kUnbounded, kUnbounded}}) {
    Scenario scenario(kVocabulary);
    trace(scenario, {.kv_heads = 1, .window = window},
          {{0, 0, 0, 70}, {{150, 1, 64, 9}, {1, 1, 1, 1}}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionWithNormAndRopeAtLargePositions) {
  const std::vector<Heads> forms = {{64, 8, 8, {127, 0}, true, false, true},
                                    {128, 2, 2, {100, 0}, false, true, true},
                                    {80, 1, 3, {20, 0}, false, true, true},
                                    {32, 2, 1, {20, 0}, true, true, false}};
  for (const Heads& heads : forms) {
    Scenario scenario(kVocabulary);
    trace(scenario, heads, {{0, 4090, 131'000}, {{9, 33, 20}, {1, 1, 1}, {0, 0, 1}}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionAfterThousandsOfKeys) {
  for (const Heads& heads : {Heads{64, 1, 8, {}, true, false, true}, Heads{128, 2, 1}}) {
    Scenario scenario(kVocabulary);
    trace(scenario, heads, {{4095, 2, 700}, {{1, 0, 0}, {1, 1, 1}, {9, 0, 2}}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionOfALongPrompt) {
  for (const int behind : {kUnbounded, 127}) {
    Scenario scenario(kVocabulary);
    trace(scenario, {64, 1, 2, {behind, 0}, true}, {{0}, {{1100}, {1}}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionOfManyStreams) {
  Scenario scenario(kVocabulary);
  Schedule schedule{.steps = {std::vector(33, 1), std::vector(33, 2)}};
  for (int stream = 0; stream < 33; ++stream) schedule.starts.push_back(stream * stream % 131);
  trace(scenario, {64, 1, 8, {}, true, false, true}, schedule);
  expect_conforms(scenario);
}

TEST_P(Conformance, AttentionWithANormOnValues) {
  for (const Heads& heads : {like_gemma(256, 2, 4, {63, 0}), like_gemma(512, 1, 2),
                             Heads{.size = 80, .normed_values = true}}) {
    Scenario scenario(kVocabulary);
    trace(scenario, heads, kRagged);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, DecodingWithHeadsOf512) {
  for (const auto& [group, context] : {std::pair{4, 8190}, {8, 2100}, {16, 1100}}) {
    Scenario scenario(kVocabulary);
    Heads heads = like_gemma(512, group == 8 ? 2 : 1, group);
    heads.narrowed = true;
    trace(scenario, heads,
          {{context, 0, 63, 64, 300, 5, 17, 130},
           {{1, 0, 0, 0, 0, 0, 0, 0},
            {0, 1, 0, 0, 0, 0, 0, 0},
            {1, 0, 1, 0, 0, 0, 0, 0},
            {1, 1, 1, 1, 1, 0, 0, 0},
            std::vector(8, 1)}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionToSharedKeysFromTheWantedRows) {
  for (const Heads& heads :
       {like_gemma(256, 1, 8, {63, 0}), like_gemma(512, 2, 2), like_gemma(64, 2, 3)}) {
    for (const bool stored_by_wanted_rows : {false, true}) {
      Scenario scenario(kVocabulary);
      set_up_shared_keys(scenario, heads, stored_by_wanted_rows);
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, AttentionSeesAheadInsideBlocks) {
  for (const int size : {64, 256}) {
    for (const int behind : {20, 1023}) {
      Scenario scenario(kVocabulary);
      set_up_blocks(scenario, size, behind);
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, LayersOfWholeSequencesTakeTurnsInACache) {
  for (const int size : {32, 64, 72, 128, 256, 512}) {
    Scenario scenario(kVocabulary);
    scenario.graph.whole_sequences = true;
    for (const Window window : {Window{kUnbounded, kUnbounded}, {16, 16}, {}, {64, 64}}) {
      Heads heads{size, size > 128 ? 1 : 2, size == 72 ? 1 : 2, window};
      heads.normed = heads.rotated = heads.normed_values = window.ahead == 16;
      trace(scenario, heads);
    }
    scenario.add_packed({150, 1, 64, 9, 65});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionOfManyPackedSequences) {
  Scenario scenario(kVocabulary);
  scenario.graph.whole_sequences = true;
  trace(scenario, {32, 3, 1, {kUnbounded, kUnbounded}});
  trace(scenario, {64, 1, 3, {8, 8}});
  std::vector<int> lengths(130);
  for (int text = 0; text < std::ssize(lengths); ++text) lengths[text] = 1 + text * text % 23;
  scenario.add_packed(lengths);
  expect_conforms(scenario);
}

// About as many tiles of queries as a GPU has multiprocessors, and more.
TEST_P(Conformance, AttentionOfThousandsOfTokens) {
  for (const Heads& heads :
       {Heads{64, 12, 1, {70, 70}}, {256, 1, 7, {8, 8}}, {512, 2, 2, {8, 8}}}) {
    Scenario scenario(kVocabulary);
    scenario.graph.whole_sequences = true;
    trace(scenario, heads);
    scenario.add_packed(heads.size == 64 ? std::vector{2300} : std::vector{1500, 3, 900, 130});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, BidirectionalAttentionOfAPicturesTokens) {
  for (const int tokens : {1, 127, 128, 700, 1100}) {
    for (const Heads& heads :
         {Heads{128, 3, 1, {kUnbounded, kUnbounded}, false, tokens % 2 == 0, true},
          {512, 1, 1, {kUnbounded, kUnbounded}}}) {
      Scenario scenario(kVocabulary);
      scenario.graph.whole_sequences = true;
      trace(scenario, heads);
      scenario.add_packed({tokens});
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, AClampAfterAttention) {
  for (const int size : {64, 72, 256}) {
    Scenario scenario(kVocabulary);
    const Tensor query = scenario.input(2 * size);
    const Tensor key = scenario.input(size);
    const AttentionOptions options{.head_size = size, .window = {.behind = 3}};
    consume(scenario, clamp(attention(query, key, scenario.input(size), options), {-0.5F, 0.25F}));
    scenario.add_sequences({{0, 0}, {{150, 5}, {1, 1}}});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionOfPatchesTurnedByTheirCoordinates) {
  for (const int size : {64, 72}) {
    Scenario scenario(kVocabulary);
    scenario.graph.whole_sequences = true;
    const auto normed = [&] { return scenario.normed(scenario.input(2 * size), size); };
    const auto turned = [&] { return scenario.rotated(normed(), size, {{size / 4, size / 2}}); };
    const Tensor query = turned();
    const Tensor key = turned();
    consume(scenario, attention(query, key, normed(),
                                {.head_size = size, .window = {kUnbounded, kUnbounded}}));
    scenario.add_packed({1170, 99});
    scenario.place_tokens(60);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, AttentionWithRelativeKeys) {
  for (const Heads& heads : {Heads{128, 8, 1, {11, 0}}, {72, 2, 3, {40, 0}}, {32, 1, 1, {0, 0}}}) {
    for (const std::optional<float> cap : {std::optional(1.5F), {}}) {
      Scenario scenario(kVocabulary);
      scenario.graph.whole_sequences = true;
      const int width = heads.kv_heads * heads.size;
      const Tensor query = queries(scenario, heads);
      const Tensor key = scenario.input(width);
      const Weight relative = scenario.random.uniform(1, (heads.window.behind + 1) * width, -1, 1);
      consume(scenario, attention(query, key, scenario.input(width),
                                  {heads.size, {}, heads.window, {}, relative, cap}));
      scenario.add_packed({70, 1, 12, 13});
      expect_conforms(scenario);
    }
  }
}

// One token's key would take all the weight, and no other has a value.
TEST_P(Conformance, AKeyOutsideTheWindowHasNoWeightAtAll) {
  constexpr int kLength = 400;
  constexpr int kMarked = 2 + 192;  // a row of the second sequence
  for (const int size : {32, 64, 72, 128, 256, 512}) {
    for (const int reach : {1, 63, 128, kUnbounded}) {
      Scenario scenario(2);
      scenario.graph.whole_sequences = true;
      const auto input = [&](float others, float marked) {
        std::vector<float> values(size, others);
        values.resize(2 * size, marked);
        return scenario.input(size, values);
      };
      attention(input(1, 1), input(0, 64), input(0, 1),
                {.head_size = size, .window = {reach, reach}});
      Step& step = scenario.add_packed({2, kLength, 3});
      std::ranges::fill(step.batch.tokens, 0);
      step.batch.tokens[kMarked] = 1;
      const std::vector<float> rows = Loaded(backend(), scenario).run(step);
      for (int row = 0; row < std::ssize(step.batch.tokens); ++row) {
        const bool sees = row >= 2 && row < 2 + kLength && std::abs(row - kMarked) <= reach;
        ASSERT_NEAR(rows[row * size + row % size], sees ? 1 : 0, sees ? 0.01 : 0)
            << "heads of " << size << ", reach " << reach << ", distance " << row - kMarked;
      }
    }
  }
}

TEST_P(Conformance, AWindowOffByOneIsNoticed) {
  // Both windows start in the same page, so that the steps are the same.
  const Schedule one_token = {{1030}, {{1}}};
  Scenario wrong(kVocabulary);
  Scenario right(kVocabulary);
  trace(wrong, {.window = {999, 0}}, one_token);
  trace(right, {.window = {1000, 0}}, one_token);
  expect_departs(wrong, right);
}

}  // namespace
}  // namespace quern::conformance
