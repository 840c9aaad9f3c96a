// Drawing a token from a row of logits. Every backend uses the same noise, so equal logits give
// equal tokens anywhere, in any batch.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/numeric.h"

namespace quern {

/// A penalty on one token. A draw lists a token at most once.
struct Adjustment {
  int32_t token = 0;
  float divisor = 1;  // divides a positive logit and multiplies a negative one
  float shift = 0;    // added afterwards
};

/// What a draw gives when its row holds a NaN or positive infinity, or nothing finite.
constexpr int32_t kNoToken = -1;

/// Applied in this order: adjustments, mask, temperature, top-k, top-p, min-p. A filter keeps every
/// token that ties with its last one.
struct Draw {
  uint64_t key = 0;       // from `draw_key`
  float temperature = 0;  // 0 takes the largest logit, the first on a tie
  int top_k = 0;          // 0 is off
  float top_p = 1;
  float min_p = 0;
  int first_adjustment = 0;  // indexes Batch::adjustments
  int adjustment_count = 0;
  int first_mask_word = -1;  // indexes Batch::masks; -1 allows every token
  int32_t given = kNoToken;  // otherwise the result, whatever the logits: for scoring a prompt
  int alternatives = -1;     // from 0 up, the draw has Odds that list so many tokens
};

/// A mask has bit t % 32 of word t / 32 set if it allows token t.
QUERN_SHARED constexpr int mask_words(int vocabulary) {
  return ceil_div(vocabulary, 32);
}

/// The model's own log-probabilities: the softmax of the logits before a draw changes them.
struct Odds {
  static constexpr int kMostAlternatives = 20;
  struct Entry {
    int32_t token = kNoToken;
    float logprob = 0;
  };
  Entry drawn;
  Entry alternatives[kMostAlternatives];  // the likeliest first, and the lower id on a tie
};

QUERN_SHARED uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

inline uint64_t draw_key(uint64_t seed, int position) {
  return mix_bits(mix_bits(seed) + static_cast<uint64_t>(position));
}

QUERN_SHARED uint32_t token_bits(uint64_t key, int token) {
  return static_cast<uint32_t>(
      mix_bits(key + 0x9e3779b97f4a7c15ULL * static_cast<uint64_t>(token)) >> 32);
}

/// Uniform in (0, 1), with 32 bits of resolution near 0, where it decides the rare tokens.
QUERN_SHARED float token_uniform(uint64_t key, int token) {
  return fminf((static_cast<float>(token_bits(key, token)) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
}

/// A logit plus Gumbel noise: the token with the highest score is a fair draw from the softmax.
/// Gives minus infinity, and spares two logarithms, when the score cannot reach `to_beat`.
QUERN_SHARED float noisy_score(float logit, int token, const Draw& draw, float to_beat) {
  const float uniform = token_uniform(draw.key, token);
  const int exponent = static_cast<int>(read_as<uint32_t>(&uniform) >> 23) - 127;
  const float most_noise = static_cast<float>(-exponent) * 0.6932F;
  if (logit + draw.temperature * most_noise < to_beat) return -INFINITY;
  return logit - draw.temperature * logf(-log1pf(-uniform));
}

QUERN_SHARED float adjusted(float logit, const Adjustment& adjustment) {
  return (logit > 0 ? logit / adjustment.divisor : logit * adjustment.divisor) + adjustment.shift;
}

/// The lowest logit that min-p allows.
QUERN_SHARED float min_p_floor(const Draw& draw, float largest) {
  return draw.min_p > 0 ? largest + draw.temperature * logf(draw.min_p) : -INFINITY;
}

}  // namespace quern
