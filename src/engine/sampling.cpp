#include "engine/sampling.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>
#include <utility>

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
  for (const LogitBias& each : s.logit_bias) {
    require(std::abs(each.bias) <= 100, "a logit bias", each.bias, "-100 to 100");
  }
}

}  // namespace

Sampling resolve_sampling(const SamplingChoices& choices, const SamplingDefaults& advice) {
  const Sampling plain;
  const SamplingDefaults& asked = choices.overrides;
  Sampling sampling{
      .temperature = asked.temperature.value_or(advice.temperature.value_or(plain.temperature)),
      .top_k = asked.top_k.value_or(advice.top_k.value_or(plain.top_k)),
      .top_p = asked.top_p.value_or(advice.top_p.value_or(plain.top_p)),
      .min_p = asked.min_p.value_or(advice.min_p.value_or(plain.min_p)),
      .presence_penalty = choices.presence_penalty.value_or(plain.presence_penalty),
      .frequency_penalty = choices.frequency_penalty.value_or(plain.frequency_penalty),
      .repetition_penalty = asked.repetition_penalty.value_or(
          advice.repetition_penalty.value_or(plain.repetition_penalty)),
      // 32 bits, so that a reported seed survives JSON readers that hold numbers as doubles.
      .seed = choices.seed ? *choices.seed : std::random_device()(),
      .logit_bias = choices.logit_bias,
  };
  validate(sampling);
  // A logit divided by less than this may overflow, and the draw is as good as greedy.
  constexpr float kColdest = 1e-6F;
  if (sampling.temperature < kColdest) sampling.temperature = 0;
  return sampling;
}

Sampler::Sampler(Sampling sampling, std::span<const TokenId> prompt,
                 std::span<const TokenId> suppressed, std::shared_ptr<Constraint> constraint,
                 int vocabulary, int longest)
    : sampling_(std::move(sampling)), constraint_(std::move(constraint)), vocabulary_(vocabulary) {
  const size_t most = (sampling_.has_penalties() ? std::min(vocabulary, longest) : 0) +
                      suppressed.size() + sampling_.logit_bias.size();
  adjustments_.reserve(most);
  tallies_.reserve(most);
  if (sampling_.repetition_penalty != 1) {
    std::vector<TokenId> rising(prompt.begin(), prompt.end());
    std::ranges::sort(rising);  // so that no insertion moves anything
    for (const TokenId token : rising) {
      adjustments_[place_of(token)].divisor = sampling_.repetition_penalty;
    }
  }
  for (const LogitBias& each : sampling_.logit_bias) add_bias(each.token, each.bias);
  for (const TokenId token : suppressed) {
    // An id that the model lacks cannot be drawn anyway.
    if (token >= 0 && token < vocabulary) add_bias(token, -INFINITY);
  }
}

Draw Sampler::draw(Batch& batch, int position) {
  Draw made{.key = draw_key(sampling_.seed, position),
            .temperature = sampling_.temperature,
            .top_k = sampling_.top_k,
            .top_p = sampling_.top_p,
            .min_p = sampling_.min_p,
            .first_adjustment = static_cast<int>(batch.adjustments.size()),
            .adjustment_count = static_cast<int>(adjustments_.size())};
  batch.adjustments.insert(batch.adjustments.end(), adjustments_.begin(), adjustments_.end());
  if (is_constrained()) {
    made.first_mask_word = static_cast<int>(batch.masks.size());
    batch.masks.resize(batch.masks.size() + mask_words(vocabulary_));
    constraint_->fill_mask(std::span(batch.masks).subspan(made.first_mask_word));
  }
  return made;
}

void Sampler::record(TokenId generated) {
  if (constraint_) constraint_->accept(generated);
  if (!sampling_.has_penalties()) return;
  const size_t place = place_of(generated);
  const auto count = static_cast<float>(++tallies_[place].generated);
  adjustments_[place].divisor = sampling_.repetition_penalty;
  adjustments_[place].shift =
      tallies_[place].bias - sampling_.presence_penalty - count * sampling_.frequency_penalty;
}

// Lists the token, if it is new.
size_t Sampler::place_of(TokenId token) {
  const auto found = std::ranges::lower_bound(adjustments_, token, {}, &Adjustment::token);
  const auto place = found - adjustments_.begin();
  if (found == adjustments_.end() || found->token != token) {
    adjustments_.insert(found, Adjustment{.token = token});
    tallies_.insert(tallies_.begin() + place, Tally{});
  }
  return place;
}

void Sampler::add_bias(TokenId token, float bias) {
  const size_t place = place_of(token);
  tallies_[place].bias += bias;
  adjustments_[place].shift = tallies_[place].bias;
}

}  // namespace quern
