#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
#include "cli/measurements.h"
#include "engine/embedder_benchmark.h"

namespace quern::cli {
namespace {

struct Timing {
  EmbeddingLoad load;
  Measurement measured;

  double milliseconds() const { return 1e3 * load.texts * load.tokens / measured.median(); }
};

struct Results {
  double load_seconds = 0;
  std::vector<Timing> timings;
  Footprint footprint;
  int64_t peak_bytes = 0;
  double bandwidth = 0;
};

int tokens_of(const BenchCommand& command, const Embedder& embedder) {
  const int tokens = command.options.prompt_tokens;
  if (tokens <= embedder.limit()) return tokens;
  if (!command.prompt_given) return embedder.limit();
  fail(Fault::context_overflow,
       "--prompt is {}, but the model takes {} tokens: lower it, or raise --context", tokens,
       embedder.limit());
}

Results measure(Embedder& embedder, const BenchCommand& command) {
  const int tokens = tokens_of(command, embedder);
  embedder.dimensions();  // refuses a reranker
  const Stopwatch loading;
  const Executor& executor = embedder.encoder().load(progress_bar());
  Results results{.load_seconds = loading.seconds(), .footprint = embedder.encoder().footprint()};
  for (const int texts : command.streams) {
    const EmbeddingLoad load{texts, tokens, command.options.runs, command.options.profile};
    results.timings.push_back({load, time_embedder(embedder, load, progress_bar())});
  }
  // In this order, since measuring the bandwidth takes memory of its own.
  results.peak_bytes = executor.peak_bytes();
  results.bandwidth = embedder.backend().measure_bandwidth();
  return results;
}

void print_text(const Results& results, const Backend& backend) {
  print_line(fmt::format("{}, reading {:.1f} GB/s", device_of(backend), results.bandwidth / 1e9));
  print_line(fmt::format("loaded in {:.2f} s; peak memory {}, planned {}", results.load_seconds,
                         format_bytes(results.peak_bytes),
                         format_bytes(results.footprint.total())));
  for (const Timing& timing : results.timings) {
    print_line(fmt::format("embed, {} x {} tokens: {:.3f} ms, {}", timing.load.texts,
                           timing.load.tokens, timing.milliseconds(),
                           format_rate(timing.measured)));
    print_kernels(timing.measured.kernels, results.bandwidth);
  }
}

void print_json(const Results& results, const Timing& timing, const Backend& backend) {
  JsonObject json;
  add_device(json, backend);
  json.add("prompt_tokens", timing.load.tokens).add("streams", timing.load.texts);
  add_phase(json, "embed", &timing.measured, results.bandwidth);
  json.add("embed_ms", timing.milliseconds())
      .add("bandwidth_bytes_s", results.bandwidth)
      .add("peak_bytes", results.peak_bytes)
      .add("footprint", json_of(results.footprint))
      .add("load_seconds", results.load_seconds);
  print_line(json.text());
}

}  // namespace

void bench_embedder(const Checkpoint& checkpoint, const BenchCommand& command) {
  const int64_t tokens = command.options.prompt_tokens;
  if (tokens == 0) fail(Fault::usage, "--prompt 0 leaves nothing to embed");
  const auto embedder =
      plan_embedder(checkpoint, command.model, {}, tokens * std::ranges::max(command.streams));
  const Results results = measure(*embedder, command);
  if (!command.json) return print_text(results, embedder->backend());
  for (const Timing& timing : results.timings) print_json(results, timing, embedder->backend());
}

}  // namespace quern::cli
