#pragma once

#include <cstdint>
#include <span>

#include "backends/vulkan/memory.h"
#include "graph/sampling.h"

namespace quern::vulkan {

class Commands;
struct DrawState;
struct LogitSurvey;

/// The device addresses of what one step's draws read and write.
struct Drawing {
  float* logits = nullptr;
  const Draw* draws = nullptr;
  Adjustment* adjustments = nullptr;
  const uint32_t* masks = nullptr;
  int32_t* tokens = nullptr;  // for the next step
  // In the host's memory.
  int32_t* host_tokens = nullptr;
  Odds* host_odds = nullptr;
};

class Sampler {
 public:
  /// Takes what it needs for up to `rows` draws. What `zeroed` gives starts as zeros.
  Sampler(int rows, int vocabulary, Heap& zeroed, Heap& working);

  /// Adds only the dispatches that `draws`, the host's copy, need. Called for every step.
  void draw(Commands& commands, const Drawing& drawing, std::span<const Draw> draws) const;

 private:
  int vocabulary_;
  int blocks_;  // in a row
  DrawState* states_;
  uint64_t* winners_;
  LogitSurvey* surveys_;
};

}  // namespace quern::vulkan
