// Whole steps, and sampling.
#include <gmock/gmock.h>

#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "conformance/device.h"
#include "conformance/networks.h"
#include "graph/host_sampler.h"
#include "support/files.h"

namespace quern::conformance {
namespace {

using ::testing::ElementsAreArray;
using Tokens = std::vector<int32_t>;

TEST_P(Conformance, WholeStepsOfASmallModel) {
  // About twenty roundings to bf16 lie on a path through the model, and seven to int8.
  for (const auto& [type, noise] : {std::pair{Type::bf16, 0.008F}, {Type::q4_k, 0.016F}}) {
    Scenario scenario;
    trace_small_model(scenario, {type});
    scenario.add_sequences({{0, 0, 0}, {{70, 9, 0}, {1, 1, 20}, {1, 1, 1}, {1, 0, 0}}});
    scenario.drop_unchecked_steps();
    scenario.steps[0].want({5, 69, 78});
    EXPECT_EQ(check_steps(backend(), scenario, noise), "") << to_string({type});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, WholeStepsOfASmallGemma) {
  // Each of three layers has about sixteen roundings to bf16 on a path, and six to int8.
  for (const auto& [type, noise] : {std::pair{Type::bf16, 0.012F}, {Type::q4_0, 0.026F}}) {
    Scenario scenario;
    trace_small_gemma(scenario, {type});
    scenario.add_sequences({{0, 0, 0}, {{9, 0, 0}, {70, 9, 0}, {1, 1, 20}, {1, 1, 1}, {1, 0, 0}}});
    scenario.drop_unchecked_steps();
    scenario.steps[0].want({});
    scenario.steps[1].want({5, 69, 78});
    scenario.supply(scenario.steps[1], 3, 40, true);
    EXPECT_EQ(check_steps(backend(), scenario, noise), "") << to_string({type});
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, WholeStepsOfASmallTower) {
  Scenario scenario;
  set_up_small_tower(scenario);
  EXPECT_EQ(check_steps(backend(), scenario, 0.009F), "");  // about 28 roundings to bf16
}

Tokens collect(Executor& executor) {
  const std::span<const int32_t> tokens = executor.collect();
  return {tokens.begin(), tokens.end()};
}

// Expects the same draws from steps of three sequences, whether each is told the tokens that the
// step before drew or takes them from it while it is in flight.
void expect_chains(const Backend& backend, Scenario& scenario, float temperature) {
  for (Step& step : scenario.steps) {
    for (int row = 0; row < 3; ++row)
      step.batch.draws.push_back({scenario.random.bits(), temperature});
  }
  // Each sequence goes on with the token of the next, so that rows cannot be taken for draws.
  Loaded told(backend, scenario);
  std::vector<Tokens> expected;
  for (Step step : scenario.steps) {
    if (!expected.empty())
      step.batch.tokens = {expected.back()[1], expected.back()[2], expected.back()[0]};
    told.executor->submit(told.plan_of(step), step.batch);
    expected.push_back(collect(*told.executor));
  }
  Loaded chained(backend, scenario);
  std::vector<Tokens> drawn;
  size_t submitted = 0;
  for (Step step : scenario.steps) {
    if (submitted > 0) {
      step.batch.tokens = {sampled_by_previous_step(1), sampled_by_previous_step(2),
                           sampled_by_previous_step(0)};
    }
    if (static_cast<int>(submitted - drawn.size()) == chained.executor->depth()) {
      drawn.push_back(collect(*chained.executor));
    }
    chained.executor->submit(chained.plan_of(step), step.batch);
    ++submitted;
  }
  while (drawn.size() < submitted) drawn.push_back(collect(*chained.executor));
  EXPECT_THAT(drawn, ElementsAreArray(expected));
}

TEST_P(Conformance, ChainedStepsTakeTheTokensOfTheStepBefore) {
  for (const auto trace : {trace_small_model, trace_small_gemma}) {
    Scenario scenario;
    trace(scenario, {Type::q8_0});
    scenario.add_sequences({{0, 0, 0}, {{5, 9, 2}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}}});
    scenario.drop_unchecked_steps();
    scenario.steps[0].want({4, 13, 15});
    expect_chains(backend(), scenario, 1);
  }
}

// A dense weight as a checkpoint holds it: in a read-only mapping, and not at the start of a page.
Weight in_a_file(const Weight& weight, const testing::TemporaryFolder& folder) {
  constexpr size_t kHeader = 72;
  const uint8_t* start = weight.codes.data;
  const std::string content = std::string(kHeader, ' ').append(start, start + weight.bytes());
  const auto file = std::make_shared<MappedFile>(folder.write("table", content));
  Weight mapped = weight;
  for (Plane* plane : {&mapped.codes, &mapped.scales, &mapped.offsets}) {
    if (plane->data != nullptr) plane->data = &file->bytes()[kHeader + (plane->data - start)];
  }
  mapped.owner = file;
  mapped.mapped = true;
  return mapped;
}

TEST_P(Conformance, SlicesOfAMappedTableOfEveryEncoding) {
  constexpr int kSize = 256;
  for (const Encoding& encoding : every_encoding()) {
    SCOPED_TRACE(to_string(encoding));
    const testing::TemporaryFolder folder;
    Scenario scenario(kSize);
    const Weight table = in_a_file(scenario.random.matrix(encoding, kSize, 3 * kSize), folder);
    embed(scenario.graph, slice_columns(table, 0, 2 * kSize), {.mapped = true});
    embed(scenario.graph, slice_columns(table, 2 * kSize, kSize),
          {.rows = Rows::wanted, .mapped = true});
    scenario.add_steps({{33}, {3, true}, {3, true}, {3, true}, {3}});
    scenario.steps[0].want({0, 7, 32});
    expect_conforms(scenario);
    expect_chains(backend(), scenario, 0);  // the last slice serves as logits
  }
}

// Every filter is far tighter than the flat logits, so a draw that ignored it would differ.
const std::vector<Draw> kDraws = {
    {.temperature = 0},
    {.temperature = 1},
    {.temperature = 0.3F},
    {.temperature = 5, .top_k = 1},
    {.temperature = 5, .top_k = 40},
    {.temperature = 5, .top_k = 3000},
    {.temperature = 2, .top_p = 0.3F},
    {.temperature = 1, .top_p = 0.95F},
    {.temperature = 3, .min_p = 0.6F},
    {.temperature = 4, .top_k = 64, .top_p = 0.5F, .min_p = 0.7F},
    {.temperature = 0, .adjustment_count = 9},
    {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .adjustment_count = 9}};

// Bell-shaped rows: the second with forbidden tokens, the third with +infinity, the fourth a NaN.
std::vector<float> random_logits(Random& random, int rows, int width) {
  std::vector<float> logits(rows * width);
  for (float& logit : logits)
    logit = from_bf16(to_bf16(random.between(-4, 4) + random.between(-4, 4)));
  for (int token = 0; token < width; token += 3)
    logits[width + token] = -std::numeric_limits<float>::infinity();
  logits[3 * width - 1] = std::numeric_limits<float>::infinity();
  logits[3 * width + width / 2] = std::numeric_limits<float>::quiet_NaN();
  return logits;
}

// The first adjustment takes the lead from the likeliest token; the others hand it around.
void add_draw(Batch& batch, Random& random, Draw draw, std::span<const float> logits) {
  draw.key = random.bits();
  draw.first_adjustment = static_cast<int>(batch.adjustments.size());
  const auto likeliest = static_cast<int>(std::ranges::max_element(logits) - logits.begin());
  for (int i = 0; i < draw.adjustment_count; ++i) {
    const auto token = static_cast<int32_t>((likeliest + i) % logits.size());
    batch.adjustments.push_back({token, 1.5F, i == 0 ? -1 : random.between(3, 8)});
  }
  batch.draws.push_back(draw);
}

TEST_P(Conformance, SamplingDrawsTheHostsTokens) {
  constexpr int kRows = 8;
  for (const int width : {17, 1000, 49'152, 201'088}) {
    Scenario scenario(kRows);
    const std::vector<float> logits = random_logits(scenario.random, kRows, width);
    const auto row_of = [&](int token) { return std::span(logits).subspan(token * width, width); };
    wanted_rows(scenario.input(width, logits));
    scenario.add_steps({{1, true}, {24, true}, {13}});
    size_t turn = 0;
    for (Step& step : scenario.steps) {
      for (const int32_t token : step.batch.tokens) {
        add_draw(step.batch, scenario.random, kDraws[++turn % kDraws.size()], row_of(token));
      }
    }
    Loaded loaded(backend(), scenario);
    HostSampler sampler;
    for (const Step& step : scenario.steps) {
      const Batch& batch = step.batch;
      loaded.executor->submit(loaded.plan_of(step), batch);
      const Tokens drawn = collect(*loaded.executor);
      ASSERT_EQ(drawn.size(), batch.draws.size());
      for (size_t row = 0; row < drawn.size(); ++row) {
        const Draw& draw = batch.draws[row];
        std::vector<float> own(row_of(batch.tokens[row]).begin(), row_of(batch.tokens[row]).end());
        EXPECT_EQ(drawn[row], sampler.draw(own, draw, batch.adjustments))
            << "vocabulary " << width << ", row " << row << " of " << drawn.size() << ", logits "
            << batch.tokens[row] << ", temperature " << draw.temperature << ", top-k " << draw.top_k
            << ", top-p " << draw.top_p << ", min-p " << draw.min_p << ", adjustments "
            << draw.adjustment_count;
      }
    }
  }
}

}  // namespace
}  // namespace quern::conformance
