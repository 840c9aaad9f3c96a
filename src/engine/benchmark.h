// Times the path that every request takes, on random ids, with stop tokens ignored.
#pragma once

#include <cstdint>
#include <vector>

#include "base/progress.h"
#include "engine/generator.h"
#include "engine/measurement.h"
#include "engine/model.h"

namespace quern {

/// Streams that decode together, each after `depth` tokens.
struct DecodeLoad {
  int streams = 1;
  int depth = 0;
};

struct BenchmarkOptions {
  int prompt_tokens = 512;  // 0 leaves prefill out
  int decode_steps = 128;   // for each of `loads`
  int runs = 5;             // after one more to warm up
  std::vector<DecodeLoad> loads;
  Sampling sampling;
  bool profile = false;

  int most_streams() const;
  int64_t longest_sequence() const;
};

class Benchmark {
 public:
  /// Fails if `model` has no room for `options`, and otherwise loads it.
  Benchmark(Model& model, BenchmarkOptions options, Progress progress);

  /// Generates one token from one, as the first thing after loading.
  void first_token();
  /// From an empty cache to the first token.
  Measurement prefill();
  /// From the moment when every stream has begun to answer.
  Measurement decode(const DecodeLoad& load);
  /// The bytes of weights and cache that a decode step must read, half-way through a run.
  double decode_step_bytes(const DecodeLoad& load) const;

 private:
  Request request(int prompt_tokens, int max_tokens, int stream, int run) const;
  void add_prefill(int run);
  void add_decodes(const DecodeLoad& load, int max_tokens, int run);
  double time_prefill(int run);
  double time_decode(const DecodeLoad& load, int run);
  void finish_requests();
  std::vector<std::vector<KernelTime>> profile_requests();

  const Model& model_;
  BenchmarkOptions options_;
  Progress progress_;
  Generator generator_;
};

}  // namespace quern
