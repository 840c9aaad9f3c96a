// A request's sampling settings, and the draws and adjustments that they turn into.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/text_assets.h"
#include "graph/batch.h"
#include "text/constraint.h"

namespace quern {

// A step has room for this many suppressed and biased tokens in each sequence.
constexpr int kMostSuppressed = 256;
constexpr int kMostBiases = 1024;

/// Added to a token's logit.
struct LogitBias {
  TokenId token = 0;
  float bias = 0;  // -100 to 100
};

struct Sampling {
  float temperature = 1;  // 0 takes the likeliest token
  int top_k = 0;          // 0 is off
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;    // taken once from the logit of each token generated so far
  float frequency_penalty = 0;   // taken once for each time that it was generated
  float repetition_penalty = 1;  // divides the logits of the prompt's tokens too
  uint64_t seed = 0;
  std::vector<LogitBias> logit_bias;

  bool has_penalties() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repetition_penalty != 1;
  }
};

/// What a user asked for, which may be nothing.
struct SamplingChoices {
  SamplingDefaults overrides;  // of the checkpoint's advice
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<uint64_t> seed;
  std::vector<LogitBias> logit_bias;
};

/// Fills the gaps in `choices` from the checkpoint's advice, and a missing seed at random. Fails on
/// a value that is out of range.
Sampling resolve_sampling(const SamplingChoices& choices, const SamplingDefaults& advice);

/// The sampling state of one sequence. Allocates only when it is built.
class Sampler {
 public:
  /// The sequence will have at most `longest` tokens. Those of `suppressed` are never drawn.
  Sampler(Sampling sampling, std::span<const TokenId> prompt, std::span<const TokenId> suppressed,
          std::shared_ptr<Constraint> constraint, int vocabulary, int longest);

  /// Whether the next draw depends on the token before it. Any token may make this true.
  bool needs_history() const { return sampling_.has_penalties() || is_constrained(); }
  /// The draw of the token that will stand at `position`. Its adjustments and mask go into `batch`.
  Draw draw(Batch& batch, int position);
  /// Fails on a token that the constraint forbids.
  void record(TokenId generated);

 private:
  struct Tally {
    float bias = 0;
    int32_t generated = 0;
  };

  bool is_constrained() const { return constraint_ && !constraint_->is_free(); }
  size_t place_of(TokenId token);
  void add_bias(TokenId token, float bias);

  Sampling sampling_;
  std::shared_ptr<Constraint> constraint_;
  int vocabulary_;
  std::vector<Adjustment> adjustments_;  // by rising token
  std::vector<Tally> tallies_;           // one for each adjustment
};

}  // namespace quern
