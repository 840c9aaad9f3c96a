#include <cmath>
#include <vector>

#include "conformance/device.h"

namespace quern::conformance {
namespace {

constexpr int kUnbounded = Window::kUnbounded;
// Few tokens share a key, so that none can go missing unnoticed.
constexpr int kVocabulary = 499;

struct Heads {
  int size = 64;
  int kv_heads = 2;
  int group = 3;
  Window window;
  bool sinks = false;
  bool normed = false;
  bool rotated = false;
};

void trace(Scenario& scenario, const Heads& heads, const Schedule& schedule) {
  const auto transformed = [&](int count) {
    Tensor x = scenario.input(count * heads.size);
    if (heads.normed) x = scenario.normed(x, heads.size);
    return heads.rotated ? scenario.rotated(x, heads.size) : x;
  };
  const Tensor query = transformed(heads.kv_heads * heads.group);
  const Tensor key = transformed(heads.kv_heads);
  const Tensor value = scenario.input(heads.kv_heads * heads.size);
  AttentionOptions options{.head_size = heads.size, .window = heads.window};
  if (heads.sinks) {
    options.sinks = scenario.random.uniform(1, heads.kv_heads * heads.group, -1, 5);
    options.scale = 0.8F / std::sqrt(static_cast<float>(heads.size));
  }
  const Tensor mixed = attention(query, key, value, options);
  linear(mixed, scenario.layer({Type::bf16}, 8, mixed.width()));
  scenario.add_sequences(schedule);
}

// A new prompt, chunks that cross and end on page boundaries, and lone tokens; then decoding.
const Schedule kRagged = {{0, 61, 127, 200}, {{33, 3, 1, 70}, {1, 1, 1, 0}, {0, 1, 0, 0}}};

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
