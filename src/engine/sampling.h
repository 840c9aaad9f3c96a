// A request's sampling settings, and the draws and adjustments that they turn into.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/text_assets.h"
#include "graph/batch.h"

namespace quern {

/// A step has room for this many suppressed tokens in each sequence.
constexpr int kMostSuppressed = 256;

struct Sampling {
  float temperature = 1;  // 0 takes the likeliest token
  int top_k = 0;          // 0 is off
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;    // taken once from the logit of each token generated so far
  float frequency_penalty = 0;   // taken once for each time that it was generated
  float repetition_penalty = 1;  // divides the logits of the prompt's tokens too
  uint64_t seed = 0;

  bool has_penalties() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repetition_penalty != 1;
  }
};

/// What a user asked for, which may be nothing.
struct SamplingChoices {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> repetition_penalty;
  std::optional<uint64_t> seed;
};

/// Fills the gaps in `choices` from the checkpoint's advice, and a missing seed at random. Fails on
/// a value that is out of range.
Sampling resolve_sampling(const SamplingChoices& choices, const SamplingDefaults& advice);

/// The sampling state of one sequence. Allocates only in `start`.
class Sampler {
 public:
  /// The sequence will have at most `longest` tokens. Those of `suppressed` are never drawn.
  void start(const Sampling& sampling, std::span<const TokenId> prompt,
             std::span<const TokenId> suppressed, int vocabulary, int longest);
  /// Whether a draw depends on the tokens drawn before it.
  bool needs_history() const { return sampling_.has_penalties(); }
  /// Adds the draw of the token that will stand at `position`.
  void add_draw(Batch& batch, int position) const;
  void record(TokenId generated);

 private:
  struct Seen {
    int32_t adjustment = -1;  // indexes `adjustments_`
    int32_t generated = 0;
  };

  Adjustment& adjustment_of(TokenId token);

  Sampling sampling_;
  std::vector<Adjustment> adjustments_;
  std::vector<Seen> seen_;  // by token
};

}  // namespace quern
