#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/weights.h"
#include "base/thread_pool.h"

namespace quern::cpu {

/// Shares matrix products out among threads, for Linear and for Experts.
class Projector {
 public:
  /// Consecutive tokens that meet the same one of a weight's matrices.
  struct Group {
    int matrix = 0;
    int first = 0;
    int count = 0;
  };

  struct Input {
    const float* rows = nullptr;
    const int* row_of_token = nullptr;  // none: token t is row t
    std::optional<RmsNorm> norm;
  };

  struct Output {
    Projection projection;
    float* rows = nullptr;
    const float* residual = nullptr;
    std::optional<Projection> up;  // makes `projection` its gate
    Glu activation;
  };

  Projector(const Setup& setup, const Weights& weights, ThreadPool& pool);
  static int64_t bytes(const Setup& setup);

  /// Several outputs must have one encoding, and no `up`.
  void run(std::span<const Group> groups, const Input& input, std::span<const Output> outputs);

 private:
  void split_into_blocks(std::span<const Group> groups);
  void prepare(const Input& input, const Layout& layout, uint8_t* operand);
  PanelProduct product(const Projection& projection, const Group& block, int panel,
                       const uint8_t* operand) const;
  void project(const Output& output, const Group& block, int panel,
               const uint8_t* up_operand) const;

  const Kernels& kernels_;
  const Weights& weights_;
  ThreadPool& pool_;
  PageBuffer operand_;
  PageBuffer up_operand_;      // for experts whose gate and up differ in encoding
  std::vector<Group> blocks_;  // of at most kBlockTokens
};

}  // namespace quern::cpu
