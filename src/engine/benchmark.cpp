#include "engine/benchmark.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"

namespace quern {
namespace {

constexpr int kProfiledDecodeSteps = 8;

Model& loaded_for(Model& model, const BenchmarkOptions& options, const Progress& progress) {
  if (options.longest_sequence() > model.context()) {
    fail(Fault::context_overflow,
         "the benchmark needs {} tokens in a sequence but the context holds {}: lower --prompt, "
         "--depth or --gen, or raise --context",
         options.longest_sequence(), model.context());
  }
  model.load(progress);
  return model;
}

}  // namespace

int BenchmarkOptions::most_streams() const {
  int most = 1;
  for (const DecodeLoad& load : loads) most = std::max(most, load.streams);
  return most;
}

int64_t BenchmarkOptions::longest_sequence() const {
  int64_t longest = prompt_tokens;
  // After the depth come one token to start from and one that starts the clock.
  for (const DecodeLoad& load : loads) {
    longest = std::max(longest, int64_t{load.depth} + 2 + decode_steps);
  }
  return longest;
}

Benchmark::Benchmark(Model& model, BenchmarkOptions options, Progress progress)
    : model_(model),
      options_(std::move(options)),
      progress_(std::move(progress)),
      generator_(loaded_for(model, options_, progress_)) {}

void Benchmark::first_token() {
  generator_.add(request(1, 1, 0, 0));
  finish_requests();
}

Measurement Benchmark::prefill() {
  const auto time = [&](int run) { return time_prefill(run); };
  Measurement result{repeat_runs(options_.runs, time, "timing prefill", progress_)};
  if (options_.profile) {
    add_prefill(0);
    const auto steps = profile_requests();
    result.kernels = totals_of(std::span(steps).first(1));
  }
  return result;
}

Measurement Benchmark::decode(const DecodeLoad& load) {
  const auto time = [&](int run) { return time_decode(load, run); };
  Measurement result{repeat_runs(options_.runs, time, "timing decode", progress_)};
  if (options_.profile) {
    const int count = std::min(kProfiledDecodeSteps, options_.decode_steps);
    add_decodes(load, count + 1, 0);
    const auto steps = profile_requests();
    result.kernels = totals_of(std::span(steps).last(count));
  }
  return result;
}

double Benchmark::decode_step_bytes(const DecodeLoad& load) const {
  const int position = load.depth + 1 + options_.decode_steps / 2;
  Batch batch;
  for (int row = 0; row < load.streams; ++row) {
    batch.tokens.push_back(0);
    batch.spans.push_back({.first_row = row, .count = 1, .position = position});
    batch.wanted.push_back(row);
  }
  const Graph& graph = model_.program().graph;
  double bytes = 0;
  for (const Op& op : graph.ops) bytes += cost_of(graph, op, batch).bytes;
  return bytes;
}

// A stream's prompts all begin alike, and its draws differ from run to run.
Request Benchmark::request(int prompt_tokens, int max_tokens, int stream, int run) const {
  Request made{.prompt = random_tokens(prompt_tokens, model_.vocabulary(), stream),
               .max_tokens = max_tokens,
               .sampling = options_.sampling};
  made.sampling.seed = draw_key(draw_key(options_.sampling.seed, run), stream);
  return made;
}

void Benchmark::add_prefill(int run) {
  Request cold = request(options_.prompt_tokens, 1, 0, run);
  cold.reuse_cache = false;
  generator_.add(std::move(cold));
}

// Fills the caches first, or early streams would decode, and end, while others read their prompts.
void Benchmark::add_decodes(const DecodeLoad& load, int max_tokens, int run) {
  if (load.depth > 0) {
    for (int stream = 0; stream < load.streams; ++stream) {
      generator_.add(request(load.depth, 1, stream, run));
    }
    finish_requests();
  }
  for (int stream = 0; stream < load.streams; ++stream) {
    generator_.add(request(load.depth + 1, max_tokens, stream, run));
  }
}

double Benchmark::time_prefill(int run) {
  add_prefill(run);
  const Stopwatch stopwatch;
  finish_requests();
  return options_.prompt_tokens / stopwatch.seconds();
}

double Benchmark::time_decode(const DecodeLoad& load, int run) {
  add_decodes(load, options_.decode_steps + 1, run);
  while (!generator_.idle() && std::ssize(generator_.step()) < load.streams) {
  }
  const Stopwatch stopwatch;
  size_t tokens = 0;
  while (!generator_.idle()) tokens += generator_.step().size();
  return static_cast<double>(tokens) / stopwatch.seconds();
}

void Benchmark::finish_requests() {
  while (!generator_.idle()) generator_.step();
}

std::vector<std::vector<KernelTime>> Benchmark::profile_requests() {
  std::vector<std::vector<KernelTime>> steps;
  while (!generator_.idle()) steps.push_back(generator_.profile_step());
  return steps;
}

}  // namespace quern
