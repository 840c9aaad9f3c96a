#pragma once

#include <array>
#include <optional>
#include <vector>

#include "conformance/random.h"
#include "graph/program.h"
#include "graph/trace.h"

namespace quern::conformance {

struct Step {
  Batch batch;
  Bucket bucket;
  bool checked = true;  // false for a step that only fills a cache

  /// Wants only these rows, in a bucket with room for few more.
  void want(std::vector<int32_t> rows);
};

/// One sequence of `tokens` tokens, or as many sequences of one token each.
struct Size {
  int tokens = 0;
  bool decode = false;
};

/// Sequences whose first `starts` tokens are in the cache already. In each step, each advances by
/// its count, which may be 0.
struct Schedule {
  std::vector<int> starts;
  std::vector<std::vector<int>> steps;
};

/// A small graph and the steps to take through it. Trace the graph first, then add steps.
class Scenario {
 public:
  explicit Scenario(int vocabulary = 199) : vocabulary_(vocabulary) {}
  Scenario(const Scenario&) = delete;
  Scenario& operator=(const Scenario&) = delete;

  /// Each token's row of `values`. One more token, `nan_token`, gives a row of NaN.
  Tensor input(int width, std::vector<float> values);
  /// Rows of `Random::exact_values`.
  Tensor input(int width);
  /// An input that is one picture, for steps of `rows` tokens.
  Planes picture(const Raster& raster, int channels, int rows);
  Dense layer(const Encoding& encoding, int rows, int columns, bool biased = false,
              int matrices = 1);
  Tensor normed(Tensor x, int gain_width);
  Planes normed(const Planes& x, int groups);
  Tensor rotated(Tensor x, int head_size, std::optional<std::array<int, 2>> axis_ends = {});
  int nan_token() const { return vocabulary_; }

  /// Steps of random tokens for a graph without attention. Every row is wanted.
  void add_steps(const std::vector<Size>& sizes);
  /// Steps on shuffled pages, in which every slot that no sequence has written holds NaN.
  void add_sequences(const Schedule& schedule);
  /// One step of whole sequences, with or without attention.
  Step& add_packed(const std::vector<int>& lengths);
  /// Drops the steps that fill the caches, for sequences that have no history.
  void drop_unchecked_steps();
  /// Gives the tokens of all steps so far random coordinates below `limit`.
  void place_tokens(int limit);
  /// Supplies random rows for a run of a step's tokens.
  void supply(Step& step, int first_row, int count, bool block = false);
  /// The same for any port. Call these two in the order of Batch::supplied.
  void supply_port(Step& step, int port, int first_row, int count);

  Graph graph;
  std::vector<Step> steps;
  Random random;

 private:
  using PageMap = std::vector<std::vector<int32_t>>;  // [sequence][position / kPageSize]

  void append_span(Batch& batch, int count, int position);
  void add_step(Batch batch, bool decode, bool checked);
  void fill_pages(const Schedule& schedule, const PageMap& pages, int pool);

  int vocabulary_;
  // The rows that steps supply.
  std::vector<std::vector<float>> floats_;
  std::vector<std::vector<uint8_t>> bytes_;
};

}  // namespace quern::conformance
