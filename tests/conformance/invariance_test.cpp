// BackendOptions::batch_invariant: a row's bits, however its sequence is cut and whatever is beside
// it.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "conformance/device.h"
#include "conformance/networks.h"
#include "support/devices.h"

namespace quern::conformance {
namespace {

using Counts = std::vector<int>;    // for each sequence
using Place = std::pair<int, int>;  // a sequence, and a position in it
using Logits = std::map<Place, std::vector<float>>;
using Trace = std::function<void(Scenario&)>;

// Steps in which each sequence advances as `count(sequence, step)` says, until all have ended.
Schedule cut(Counts left, const std::function<int(int, int)>& count) {
  Schedule schedule{.starts = Counts(left.size())};
  for (int step = 0; std::ranges::max(left) > 0; ++step) {
    Counts counts;
    for (int sequence = 0; sequence < std::ssize(left); ++sequence) {
      counts.push_back(std::min(left[sequence], count(sequence, step)));
      left[sequence] -= counts.back();
    }
    if (std::ranges::max(counts) > 0) schedule.steps.push_back(counts);
  }
  return schedule;
}

// Gives each of a step's rows the token of its place.
std::vector<Place> place_rows(Batch& batch, const Counts& counts, int vocabulary) {
  std::vector<Place> places;
  auto span = batch.spans.begin();
  for (int sequence = 0; sequence < std::ssize(counts); ++sequence) {
    if (counts[sequence] == 0) continue;
    for (int position = span->position; position < span->position + span->count; ++position) {
      batch.tokens[places.size()] =
          static_cast<int32_t>(mix_bits(sequence << 16 | position) % vocabulary);
      places.emplace_back(sequence, position);
    }
    ++span;
  }
  return places;
}

void want_last_rows(Step& step) {
  std::vector<int32_t> rows;
  rows.reserve(step.batch.spans.size());
  for (const Span& span : step.batch.spans) rows.push_back(span.first_row + span.count - 1);
  step.want(rows);
}

Logits run(const Backend& backend, const Trace& trace, const Schedule& schedule,
           bool last_rows_only = false) {
  Scenario scenario;
  trace(scenario);
  scenario.add_sequences(schedule);
  const std::span steps = std::span(scenario.steps).last(schedule.steps.size());
  for (Step& step : steps) {
    if (last_rows_only && !step.bucket.decode) want_last_rows(step);
  }
  Loaded loaded(backend, scenario);
  for (const Step& step : scenario.steps) {
    if (!step.checked) loaded.run(step);
  }
  const int width = scenario.graph.values.back().width;
  Logits logits;
  for (size_t index = 0; index < steps.size(); ++index) {
    Batch& batch = steps[index].batch;
    const std::vector places = place_rows(batch, schedule.steps[index], scenario.nan_token());
    const std::vector<float> rows = loaded.run(steps[index]);
    for (size_t row = 0; row < batch.wanted.size(); ++row) {
      logits[places[batch.wanted[row]]].assign(&rows[row * width], &rows[row * width] + width);
    }
  }
  return logits;
}

void expect_same_bits(const Logits& got, const Logits& expected, const char* how) {
  ASSERT_FALSE(got.empty());
  for (const auto& [place, row] : got) {
    ASSERT_TRUE(std::isfinite(row[0]) &&
                std::memcmp(row.data(), expected.at(place).data(), row.size() * sizeof(float)) == 0)
        << how << ": sequence " << place.first << ", position " << place.second << " starts with "
        << row[0] << ", and alone in one pass with " << expected.at(place)[0];
  }
}

// `lengths` must fall, and end above 1.
void expect_invariant(const Backend& backend, const Trace& trace, const Counts& lengths) {
  const auto sequences = static_cast<int>(lengths.size());
  const auto alone = [&](int sequence, int step) { return sequence == step ? lengths[0] : 0; };
  const auto together = [&](int, int) { return lengths[0]; };
  // The streams end in turn, so that decoding passes through every bucket.
  const auto decoded = [&](int sequence, int step) {
    return step > 0 ? 1 : std::max(1, lengths[sequence] - (sequences - sequence));
  };
  const auto chunked = [](int sequence, int step) {
    constexpr std::array kChunks = {1, 63, 0, 2, 1, 200, 7, 1, 0, 64, 330};
    return kChunks[(step + 3 * sequence) % kChunks.size()];
  };
  const Logits expected = run(backend, trace, cut(lengths, alone));
  expect_same_bits(run(backend, trace, cut(lengths, together)), expected, "together");
  expect_same_bits(run(backend, trace, cut(lengths, decoded), true), expected, "decoded");
  expect_same_bits(run(backend, trace, cut(lengths, chunked)), expected, "chunked");
  expect_same_bits(run(backend, trace, cut(lengths, chunked), true), expected, "last rows");
}

// Two long sequences, and enough short ones to fill the largest bucket of decoding.
Counts many_lengths() {
  Counts lengths = {800, 270};
  for (int length = 34; length > 1; --length) lengths.push_back(length);
  return lengths;
}

TEST_P(Conformance, BatchInvarianceAtEveryHeadSize) {
  open({.threads = 3, .batch_invariant = true});
  for (const auto& [head, behind] : {std::pair{64, 127}, {128, 15}, {256, 599}, {512, 63}}) {
    SCOPED_TRACE(head);
    const SmallModel model{head == 128 ? Encoding{Type::q8_0} : kBf16, head, behind, true};
    expect_invariant(
        backend(), [&](Scenario& scenario) { trace_small_decoder(scenario, model); },
        head == 64 ? many_lengths() : Counts{700, 9, 4});
  }
}

TEST_P(Conformance, BatchInvarianceOfEveryEncoding) {
  open({.threads = 3, .batch_invariant = true});
  for (const Encoding& encoding : every_encoding()) {
    if (encoding.type == Type::affine &&
        (encoding.group != 64 || encoding.scale_type != Type::bf16))
      continue;
    SCOPED_TRACE(to_string(encoding));
    const SmallModel model{.encoding = encoding, .routed = true};
    expect_invariant(backend(), [&](Scenario& scenario) { trace_small_decoder(scenario, model); },
                     {70, 9, 4});
  }
}

TEST_P(Conformance, BatchInvarianceOfSharedKeysAndNormedSums) {
  open({.threads = 3, .batch_invariant = true});
  expect_invariant(backend(), [](Scenario& scenario) { trace_small_gemma(scenario, {Type::q4_0}); },
                   {600, 9, 8, 7, 6, 5, 4, 3, 2});
}

TEST_P(Conformance, BatchInvarianceWithAQ8Cache) {
  if (!testing::has_q8_cache(GetParam())) GTEST_SKIP() << "it has no 8-bit cache";
  open({.threads = 3, .batch_invariant = true, .cache = CacheFormat::q8});
  expect_invariant(backend(), [](Scenario& scenario) { trace_small_model(scenario, kBf16); },
                   {270, 9, 4});
  expect_invariant(backend(), [](Scenario& scenario) { trace_small_gemma(scenario, kBf16); },
                   {270, 9, 4});
}

}  // namespace
}  // namespace quern::conformance
