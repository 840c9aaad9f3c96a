// Shares a decoder between a GPU that is too small for it and the CPU.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/backend.h"

namespace quern {

/// What the CPU holds and runs.
struct Spill {
  std::shared_ptr<const Backend> backend;
  /// A plan for each of the GPU's. Its ops lie between Handoffs: the run after the nth stands for
  /// the GPU's nth, whose inputs that Handoff gives and whose outputs the next one takes.
  Program program;
  Footprint footprint;

  int expert_layers = 0;  // layers whose experts it has
  int layers = 0;         // layers whose other matrices it has too
  int caches = 0;
  /// Larger steps bring its matrices to the GPU, and leave it only attention over its caches.
  std::optional<int> most_tokens;

  bool is_idle() const { return expert_layers + layers + caches == 0; }
  /// "the experts of 9 layers (3.8 GB)".
  std::string contents() const;
};

/// Makes room on the GPU one move at a time. The embedding table always stays in its file. Then go
/// the experts of each layer, which a token reads little of; then whole layers; and last their
/// caches, since attention over a long prompt is what the CPU does worst.
class Spiller {
 public:
  /// `graph` and `gpu` must outlive it.
  Spiller(const Graph& graph, const Backend& gpu, const BackendOptions& options);

  int most_moves() const;
  /// Sets all but the capacities and the footprint, in the result and in the GPU's `program`.
  Spill divide(int moves, std::vector<Bucket> buckets, Program& program) const;

 private:
  /// The ops after one attention and before the next, which have one layer's worth of matrices.
  struct Stretch {
    int first = 0;
    int end = 0;
  };
  using Mask = std::vector<bool>;  // by op: on the CPU

  Mask choose(int moves, Spill& spill) const;
  int break_even(const Mask& on_cpu) const;
  /// The CPU's matrices in a stretch, if a bucket brings them to the GPU.
  std::vector<WeightId> visitors(const Stretch& stretch, const Mask& on_cpu, const Bucket& bucket,
                                 int most_tokens) const;

  const Graph& graph_;
  const Backend& gpu_;
  BackendOptions options_;
  std::shared_ptr<const Backend> cpu_;
  std::vector<Stretch> stretches_;
  std::vector<int> experts_;  // ops
  std::vector<int> caches_;   // the largest first
};

}  // namespace quern
