#include "capi/sampler.h"

#include <cmath>
#include <limits>
#include <mutex>

struct quern_sampler : quern::capi::Counted {
  mutable std::mutex mutex;
  quern::SamplingChoices choices;
};

namespace quern::capi {
namespace {

int whole_number(double value) {
  if (value == std::trunc(value) && std::abs(value) <= std::numeric_limits<int>::max()) {
    return static_cast<int>(value);
  }
  fail(Fault::usage, "top-k is {}: expected a count, or 0 for no limit", value);
}

SamplingChoices with(SamplingChoices choices, int32_t setting, double value) {
  const auto number = static_cast<float>(value);
  switch (setting) {
    case QUERN_TEMPERATURE: choices.overrides.temperature = number; break;
    case QUERN_TOP_K: choices.overrides.top_k = whole_number(value); break;
    case QUERN_TOP_P: choices.overrides.top_p = number; break;
    case QUERN_MIN_P: choices.overrides.min_p = number; break;
    case QUERN_PRESENCE_PENALTY: choices.presence_penalty = number; break;
    case QUERN_FREQUENCY_PENALTY: choices.frequency_penalty = number; break;
    case QUERN_REPETITION_PENALTY: choices.overrides.repetition_penalty = number; break;
    default: fail(Fault::unsupported, "a sampler has no setting {}", setting);
  }
  resolve_sampling(choices, {});  // fails on a value that is out of range
  return choices;
}

}  // namespace

SamplingChoices choices_of(const quern_sampler* sampler) {
  if (sampler == nullptr) return {};
  const std::scoped_lock lock(sampler->mutex);
  return sampler->choices;
}

}  // namespace quern::capi

using namespace quern::capi;

void quern_sampler_retain(quern_sampler* sampler) {
  retain(sampler);
}

void quern_sampler_release(quern_sampler* sampler) {
  release(sampler);
}

quern_status quern_sampler_create(quern_sampler** sampler) {
  return guarded([&] {
    quern_sampler*& made = required(sampler, "sampler");
    made = new quern_sampler;
  });
}

quern_status quern_sampler_set(quern_sampler* sampler, int32_t setting, double value) {
  return guarded([&] {
    const std::scoped_lock lock(required(sampler, "sampler").mutex);
    sampler->choices = with(sampler->choices, setting, value);
  });
}

quern_status quern_sampler_seed(quern_sampler* sampler, uint64_t seed) {
  return guarded([&] {
    const std::scoped_lock lock(required(sampler, "sampler").mutex);
    sampler->choices.seed = seed;
  });
}
