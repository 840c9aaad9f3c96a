#pragma once

#include <gmock/gmock.h>

#include <quern/quern.hpp>

namespace quern::testing {

constexpr const char* kGemma = "tests/fixtures/models/gemma4-e";
constexpr const char* kEncoder = "tests/fixtures/encoders/gemma2";
constexpr const char* kPicture = "tests/fixtures/models/gemma4-media/wide.png";
constexpr const char* kClip = "tests/fixtures/models/gemma4-media/clip.wav";

inline Model on_cpu(const char* name, int32_t context = 0) {
  return Model(name,
               {.device = "cpu", .threads = 2, .context = context, .flags = QUERN_DETERMINISTIC});
}

inline Sampler greedy() {
  return Sampler().set(QUERN_TEMPERATURE, 0);
}

template <typename Element>
std::vector<Element> copy_of(std::span<const Element> elements) {
  return {elements.begin(), elements.end()};
}

inline std::vector<quern_token> tokens_of(const Job& job) {
  const quern_result result = job.result();
  return {result.tokens, result.tokens + result.token_count};
}

/// Matches a function that fails so.
inline auto fails(quern_status status, const char* words) {
  using namespace ::testing;
  return Throws<Error>(
      AllOf(Property(&Error::status, status), Property(&Error::what, HasSubstr(words))));
}

}  // namespace quern::testing
