// How likely a model finds a given sequence.
#pragma once

#include <cmath>
#include <functional>
#include <span>

#include "base/progress.h"
#include "base/text_assets.h"
#include "engine/model.h"

namespace quern {

/// A good `Workload::scored_rows`: enough for matrix kernels, though a row of logits is large.
constexpr int kScoredRows = 256;

struct Score {
  int predicted = 0;          // every token but the first and the soft ones
  double log_likelihood = 0;  // natural, summed

  double perplexity() const { return std::exp(-log_likelihood / predicted); }
};

/// Takes the logits in order, some whole rows at a time.
using LogitsSink = std::function<void(std::span<const float> rows)>;

/// `model` must be planned with `Workload::scored_rows`. It is loaded once `tokens` have been
/// checked. `sink` may be empty.
Score score(Model& model, std::span<const TokenId> tokens, const LogitsSink& sink = {},
            const Progress& progress = {}, const Placements& media = {});

}  // namespace quern
