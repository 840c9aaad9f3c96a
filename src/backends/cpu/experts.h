#pragma once

#include <vector>

#include "backends/cpu/projector.h"

namespace quern::cpu {

/// Runs Experts ops, with the tokens of each expert gathered so that its weights are read once.
class ExpertMixer {
 public:
  struct Values {
    int tokens = 0;
    const float* input = nullptr;
    const float* scores = nullptr;
    const float* residual = nullptr;
    float* output = nullptr;
    const float* scales = nullptr;  // of each expert
  };

  ExpertMixer(const Setup& setup, Projector& projector, ThreadPool& pool);
  static int64_t bytes(const Setup& setup);

  void run(const op::Experts& op, const Values& values);

 private:
  /// One of a token's experts.
  struct Choice {
    int expert = 0;
    float weight = 0;
    int visit = 0;  // its place once all choices are sorted by expert
  };

  static void choose(std::span<const float> scores, std::span<Choice> best);
  void sort_by_expert(int experts, int active);

  const Setup& setup_;
  Projector& projector_;
  ThreadPool& pool_;
  PageBuffer results_;           // [visit][hidden], and later [visit][width]
  std::vector<Choice> choices_;  // [token][rank]
  std::vector<int> token_of_visit_;
  std::vector<Projector::Group> groups_;  // by expert
};

}  // namespace quern::cpu
