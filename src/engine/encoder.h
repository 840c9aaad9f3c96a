// Runs a network that sees each sequence whole: an embedding model, a reranker or a tower.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "graph/backend.h"

namespace quern {

/// One input. Its rows count from its own start.
struct Sequence {
  /// Asks for row `last`, or, of a graph that pools, for the pool of the rows from `first` to it.
  struct Result {
    int first = 0;
    int last = 0;
  };

  std::vector<int32_t> tokens;           // one for each row; 0 will do where the row is supplied
  std::vector<Supplied> supplied;        // by port, and then in row order
  std::vector<Coordinates> coordinates;  // one for each row, if the graph reads them
  std::vector<Result> results;           // by rising `last`; none if the graph never narrows
  std::shared_ptr<const void> owner;     // may keep the supplied rows alive
  bool truncated = false;                // its text was cut to fit

  int length() const { return static_cast<int>(tokens.size()); }
};

/// What an encoder is loaded for.
struct EncoderWorkload {
  std::string name = "the model";  // for messages: "the vision tower"
  int longest = 0;                 // rows in a sequence
  int tokens_per_result = 1;       // a step has room for a result in every so many rows
  std::optional<int64_t> total;    // no call will bring more rows, so steps need be no larger
  std::optional<int64_t> memory;   // bytes; otherwise what the device has available
  int64_t reserved = 0;            // bytes of that which are kept for others
  bool deterministic = false;      // one sequence in each step
};

/// Packs sequences into steps without padding, and never splits one. Only `load` reads weights.
/// Not thread-safe.
class Encoder {
 public:
  /// Each sequence starts a page, so a step takes fewer tokens when they are shorter than this.
  static constexpr int kTokensPerSequence = 16;

  /// What a step can still hold.
  struct Room {
    int64_t sequences = 0;
    int64_t tokens = 0;
    int64_t results = 0;

    /// Sets aside room for the sequence, if there is enough.
    bool take(const Sequence& sequence);
  };

  /// Takes a `whole_sequences` graph; `backend` must outlive the encoder. Fails, with the numbers,
  /// when the longest sequence cannot fit.
  Encoder(Graph graph, const Backend& backend, const EncoderWorkload& workload);
  /// For one sequence at a time, with a plan for exactly each of `lengths`. Whether the footprint
  /// fits is for the caller to judge.
  Encoder(Graph graph, const Backend& backend, const std::vector<int>& lengths);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

  const Backend& backend() const { return backend_; }
  const Program& program() const { return program_; }
  const Footprint& footprint() const { return footprint_; }
  int longest() const { return longest_; }
  int step_tokens() const { return program_.plans.back().bucket.tokens; }
  int width() const { return program_.graph.values[program_.graph.output].width; }
  /// How many rows of output a sequence gives: its results, or all if the graph never narrows.
  int output_rows(const Sequence& sequence) const;

  /// Puts the weights on the device, unless they are there already.
  Executor& load(const Progress& progress = {});
  void unload() { executor_.reset(); }

  /// Fills `output` with the sequences' rows in order, as [rows, width]. Loads if need be, and
  /// after that allocates nothing.
  void run(std::span<const Sequence> sequences, std::span<float> output);
  /// The rows of one sequence, in memory that is made ready while the device works.
  std::vector<float> run(const Sequence& sequence);

  /// Of an empty step.
  Room room() const;
  /// How many leading sequences one step holds: at least one, if there are any.
  size_t fitting(std::span<const Sequence> sequences) const;
  /// Makes a step of those. The batch lasts until the next call of this or of `run`.
  const Batch& pack(std::span<const Sequence> sequences);

 private:
  void plan(std::span<const Bucket> buckets, int spans);
  template <typename Meanwhile>
  void run_packed(const Meanwhile& meanwhile);
  void check(const Sequence& sequence) const;
  void append(const Sequence& sequence);

  const Backend& backend_;
  int longest_;
  Program program_;
  Footprint footprint_;
  std::unique_ptr<Executor> executor_;
  Batch batch_;
};

}  // namespace quern
