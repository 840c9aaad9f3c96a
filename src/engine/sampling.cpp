#include "engine/sampling.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>

#include "base/error.h"

namespace quern {
namespace {

void require(bool in_range, std::string_view setting, float value, std::string_view expected) {
  if (!in_range || !std::isfinite(value)) {
    fail(Fault::usage, "{} is {}: expected {}", setting, value, expected);
  }
}

void validate(const Sampling& s) {
  require(s.temperature >= 0, "the temperature", s.temperature, "0 or more");
  require(s.top_k >= 0, "top-k", static_cast<float>(s.top_k), "a count, or 0 for no limit");
  require(s.top_p > 0 && s.top_p <= 1, "top-p", s.top_p, "more than 0 and at most 1");
  require(s.min_p >= 0 && s.min_p <= 1, "min-p", s.min_p, "0 to 1");
  require(std::abs(s.presence_penalty) <= 2, "the presence penalty", s.presence_penalty, "-2 to 2");
  require(std::abs(s.frequency_penalty) <= 2, "the frequency penalty", s.frequency_penalty,
          "-2 to 2");
  require(s.repetition_penalty >= 0.01F && s.repetition_penalty <= 100, "the repetition penalty",
          s.repetition_penalty, "0.01 to 100, where 1 is none");
}

}  // namespace

Sampling resolve_sampling(const SamplingChoices& choices, const SamplingDefaults& advice) {
  const Sampling plain;
  Sampling sampling{
      .temperature = choices.temperature.value_or(advice.temperature.value_or(plain.temperature)),
      .top_k = choices.top_k.value_or(advice.top_k.value_or(plain.top_k)),
      .top_p = choices.top_p.value_or(advice.top_p.value_or(plain.top_p)),
      .min_p = choices.min_p.value_or(advice.min_p.value_or(plain.min_p)),
      .presence_penalty = choices.presence_penalty.value_or(plain.presence_penalty),
      .frequency_penalty = choices.frequency_penalty.value_or(plain.frequency_penalty),
      .repetition_penalty = choices.repetition_penalty.value_or(
          advice.repetition_penalty.value_or(plain.repetition_penalty)),
      // 32 bits, so that a reported seed survives JSON readers that hold numbers as doubles.
      .seed = choices.seed ? *choices.seed : std::random_device()(),
  };
  validate(sampling);
  // A logit divided by less than this may overflow, and the draw is as good as greedy.
  constexpr float kColdest = 1e-6F;
  if (sampling.temperature < kColdest) sampling.temperature = 0;
  return sampling;
}

void Sampler::start(const Sampling& sampling, std::span<const TokenId> prompt,
                    std::span<const TokenId> suppressed, int vocabulary, int longest) {
  sampling_ = sampling;
  adjustments_.clear();
  if (!needs_history() && suppressed.empty()) return;
  adjustments_.reserve(std::min(vocabulary, longest) + suppressed.size());
  seen_.assign(vocabulary, Seen{});
  for (const TokenId token : suppressed) {
    // An id that the model lacks cannot be drawn anyway.
    if (token >= 0 && token < vocabulary) adjustment_of(token).shift = -INFINITY;
  }
  if (sampling.repetition_penalty == 1) return;
  for (const TokenId token : prompt) adjustment_of(token);
}

void Sampler::add_draw(Batch& batch, int position) const {
  batch.draws.push_back({.key = draw_key(sampling_.seed, position),
                         .temperature = sampling_.temperature,
                         .top_k = sampling_.top_k,
                         .top_p = sampling_.top_p,
                         .min_p = sampling_.min_p,
                         .first_adjustment = static_cast<int>(batch.adjustments.size()),
                         .adjustment_count = static_cast<int>(adjustments_.size())});
  batch.adjustments.insert(batch.adjustments.end(), adjustments_.begin(), adjustments_.end());
}

void Sampler::record(TokenId generated) {
  if (!needs_history()) return;
  const auto count = static_cast<float>(++seen_[generated].generated);
  adjustment_of(generated).shift =
      -sampling_.presence_penalty - count * sampling_.frequency_penalty;
}

Adjustment& Sampler::adjustment_of(TokenId token) {
  int32_t& index = seen_[token].adjustment;
  if (index < 0) {
    index = static_cast<int32_t>(adjustments_.size());
    adjustments_.push_back({.token = token, .divisor = sampling_.repetition_penalty});
  }
  return adjustments_[index];
}

}  // namespace quern
