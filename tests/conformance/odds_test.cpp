// Masks, given tokens and log-probabilities. Tokens are held against the host's sampler, and odds
// against a softmax in doubles.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "conformance/device.h"
#include "graph/host_sampler.h"

namespace quern::conformance {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kRows = 6;
constexpr int kMost = Odds::kMostAlternatives;

enum class Mask : uint8_t { none, dense, sparse, last_token, empty };

struct Case {
  Draw draw;  // any `given` stands for a random token
  Mask mask = Mask::none;
};

const std::vector<Case> kCases = {
    {{.temperature = 0, .alternatives = 0}},
    {{.temperature = 1}},
    {{.temperature = 1, .alternatives = kMost}},
    {{.temperature = 0}, Mask::dense},
    {{.temperature = 1, .alternatives = 5}, Mask::sparse},
    {{.temperature = 5, .top_k = 2}, Mask::sparse},
    {{.temperature = 5, .top_k = 3000}, Mask::sparse},
    {{.temperature = 2, .top_p = 0.3F, .alternatives = 1}, Mask::sparse},
    {{.temperature = 3, .min_p = 0.6F}, Mask::sparse},
    {{.temperature = 1, .top_k = 5, .top_p = 0.9F, .alternatives = 2}, Mask::last_token},
    {{.temperature = 1, .top_k = 5, .top_p = 0.9F, .alternatives = 2}, Mask::empty},
    {{.temperature = 0, .adjustment_count = 9, .alternatives = 3}},
    {{.temperature = 0.5F, .adjustment_count = 300, .alternatives = kMost}, Mask::dense},
    {{.given = 0}},
    {{.given = 0, .alternatives = 0}},
    {{.temperature = 1, .top_k = 1, .given = 0, .alternatives = kMost}, Mask::empty},
    {{.temperature = 0.7F, .top_p = 0.8F}}};

// Rows with many ties. The second forbids its first half, the third lies far from zero, and the
// fourth and fifth are broken.
std::vector<float> random_logits(Random& random, int width) {
  std::vector<float> logits(static_cast<size_t>(kRows) * width);
  for (float& logit : logits) logit = std::round(8 * random.between(-8, 8)) / 8;
  const auto row = [&](size_t index) { return std::span(logits).subspan(index * width, width); };
  std::ranges::fill(row(1).first(width / 2), -kInfinity);
  for (float& logit : row(2)) logit = std::round(logit) + 120;
  row(3)[width / 3] = kInfinity;
  row(4)[width / 2] = std::numeric_limits<float>::quiet_NaN();
  return logits;
}

void add_mask(Batch& batch, Random& random, Mask kind, int width) {
  batch.draws.back().first_mask_word = static_cast<int>(batch.masks.size());
  batch.masks.resize(batch.masks.size() + mask_words(width));
  const auto words = std::span(batch.masks).last(mask_words(width));
  const auto allow = [&](uint64_t token) { words[token / 32] |= 1U << token % 32; };
  if (kind == Mask::dense) {
    for (uint32_t& word : words) word = static_cast<uint32_t>(random.bits());
  }
  for (int count = 0; kind == Mask::sparse && count < 12; ++count) allow(random.bits() % width);
  if (kind == Mask::last_token) allow(width - 1);
}

void add_draw(Batch& batch, Random& random, const Case& each, int width) {
  Draw& draw = batch.draws.emplace_back(each.draw);
  draw.key = random.bits();
  // From the half that no row forbids.
  if (draw.given != kNoToken)
    draw.given = width - 1 - static_cast<int>(random.bits() % (width / 2));
  draw.first_adjustment = static_cast<int>(batch.adjustments.size());
  draw.adjustment_count = std::min(draw.adjustment_count, width);
  // Large enough that an adjusted token is drawn.
  for (int index = 1; index <= draw.adjustment_count; ++index)
    batch.adjustments.push_back({width - index, 1.01F, random.between(20, 30)});
  if (each.mask != Mask::none) add_mask(batch, random, each.mask, width);
}

class Softmax {
 public:
  explicit Softmax(std::span<const float> logits) : logits_(logits), likeliest_(logits.size()) {
    double sum = 0;
    for (const float logit : logits) sum += std::exp(double{logit});
    log_sum_ = std::log(sum);
    std::iota(likeliest_.begin(), likeliest_.end(), 0);
    if (!std::isfinite(sum)) return;
    std::ranges::stable_sort(likeliest_, std::greater(), [&](int token) { return logits[token]; });
  }

  std::vector<float> logits() const { return {logits_.begin(), logits_.end()}; }

  void expect_odds(const Odds& odds, int32_t drawn, int alternatives) const {
    expect_entry(odds.drawn, drawn);
    for (int place = 0; place < alternatives; ++place) {
      expect_entry(odds.alternatives[place],
                   place < std::ssize(likeliest_) ? likeliest_[place] : kNoToken);
    }
  }

 private:
  void expect_entry(const Odds::Entry& entry, int32_t token) const {
    EXPECT_EQ(entry.token, token);
    if (token == kNoToken) return;
    if (logits_[token] == -kInfinity) {
      EXPECT_EQ(entry.logprob, -kInfinity);
    } else {
      EXPECT_NEAR(entry.logprob, logits_[token] - log_sum_, 1e-5);
    }
  }

  std::span<const float> logits_;
  std::vector<int32_t> likeliest_;
  double log_sum_ = 0;
};

void expect_draws(const Batch& batch, Executor& executor, const std::vector<Softmax>& rows) {
  const std::span<const int32_t> drawn = executor.collect();
  const std::span<const Odds> odds = executor.odds();
  ASSERT_EQ(drawn.size(), batch.draws.size());
  ASSERT_EQ(odds.size(), batch.draws.size());
  HostSampler sampler;
  for (size_t row = 0; row < drawn.size(); ++row) {
    SCOPED_TRACE(::testing::Message() << "row " << row << " of " << drawn.size());
    const Draw& draw = batch.draws[row];
    const Softmax& softmax = rows[batch.tokens[row]];
    std::vector<float> logits = softmax.logits();
    const int32_t token = sampler.draw(logits, draw, batch.adjustments, batch.masks);
    EXPECT_EQ(drawn[row], token);
    if (token == kNoToken) continue;
    if (draw.given != kNoToken) {
      EXPECT_EQ(token, draw.given);
    } else if (draw.first_mask_word >= 0) {
      EXPECT_EQ(batch.masks[draw.first_mask_word + token / 32] >> token % 32 & 1, 1);
    }
    if (draw.alternatives >= 0) softmax.expect_odds(odds[row], token, draw.alternatives);
  }
}

TEST_P(Conformance, DrawsObeyMasksAndGiveTheirOdds) {
  for (const int width : {17, 2049, 201'088}) {
    SCOPED_TRACE(::testing::Message() << "vocabulary " << width);
    Scenario scenario(kRows);
    const std::vector<float> logits = random_logits(scenario.random, width);
    std::vector<Softmax> rows;
    while (rows.size() < kRows)
      rows.emplace_back(std::span(logits).subspan(rows.size() * width, width));
    wanted_rows(scenario.input(width, logits));
    // With the narrower vocabularies, every case meets every row.
    scenario.add_steps({{1, true}, {1, true}, {24, true}, {width > 10'000 ? 9 : 77}});
    size_t turn = 0;
    for (Step& step : scenario.steps) {
      for (int32_t& token : step.batch.tokens) {
        token = static_cast<int32_t>(turn % kRows);
        add_draw(step.batch, scenario.random, kCases[turn++ % kCases.size()], width);
      }
    }
    Loaded loaded(backend(), scenario);
    // As many steps are in flight as the device takes.
    const size_t depth = loaded.executor->depth();
    for (size_t submitted = 0, done = 0; done < scenario.steps.size(); ++done) {
      for (; submitted < std::min(done + depth, scenario.steps.size()); ++submitted) {
        const Step& step = scenario.steps[submitted];
        loaded.executor->submit(loaded.plan_of(step), step.batch);
      }
      expect_draws(scenario.steps[done].batch, *loaded.executor, rows);
    }
  }
}

TEST_P(Conformance, OddsHaveTheSameBitsInAnyBatch) {
  constexpr int kWidth = 49'152;
  Scenario scenario(kRows);
  wanted_rows(scenario.input(kWidth, random_logits(scenario.random, kWidth)));
  scenario.add_steps({{1, true}, {20, true}, {7}});
  for (Step& step : scenario.steps) {
    Batch& batch = step.batch;
    while (batch.draws.size() + 1 < batch.tokens.size())
      add_draw(batch, scenario.random, kCases[batch.draws.size() % kCases.size()], kWidth);
    batch.tokens.back() = 0;
    batch.draws.push_back({.key = 1, .temperature = 1, .alternatives = kMost});
  }
  Loaded loaded(backend(), scenario);
  std::vector<std::vector<std::pair<int32_t, float>>> results;
  for (const Step& step : scenario.steps) {
    loaded.executor->submit(loaded.plan_of(step), step.batch);
    loaded.executor->collect();
    const Odds& odds = loaded.executor->odds().back();
    auto& entries = results.emplace_back();
    entries.emplace_back(odds.drawn.token, odds.drawn.logprob);
    for (const Odds::Entry& entry : odds.alternatives)
      entries.emplace_back(entry.token, entry.logprob);
    EXPECT_EQ(entries, results.front());
  }
}

}  // namespace
}  // namespace quern::conformance
