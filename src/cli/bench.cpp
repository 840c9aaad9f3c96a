#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "cli/bench_vision.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
#include "cli/measurements.h"
#include "cli/painting.h"
#include "engine/benchmark.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

struct DecodeResult {
  DecodeLoad load;
  Measurement measured;
  double step_bytes = 0;

  double bytes_per_second() const { return step_bytes * measured.median() / load.streams; }
};

struct Results {
  double load_seconds = 0;
  double first_token_seconds = 0;
  std::optional<Measurement> prefill;
  std::vector<DecodeResult> decodes;
  int64_t peak_bytes = 0;
  double bandwidth = 0;
};

BenchmarkOptions options_of(const BenchCommand& command) {
  BenchmarkOptions options = command.options;
  if (options.prompt_tokens == 0 && options.decode_steps == 0) {
    fail(Fault::usage, "--prompt 0 with --gen 0 leaves nothing to time");
  }
  options.sampling = resolve_sampling(command.sampling, {});
  if (options.decode_steps == 0) return options;
  for (const int depth : command.depths) {
    for (const int streams : command.streams) options.loads.push_back({streams, depth});
  }
  return options;
}

Results measure(Model& model, const BenchmarkOptions& options, const Stopwatch& since_start) {
  const Stopwatch loading;
  Benchmark benchmark(model, options, progress_bar());
  Results results{.load_seconds = loading.seconds()};
  benchmark.first_token();
  results.first_token_seconds = since_start.seconds();
  if (options.prompt_tokens > 0) results.prefill = benchmark.prefill();
  for (const DecodeLoad& load : options.loads) {
    results.decodes.push_back({load, benchmark.decode(load), benchmark.decode_step_bytes(load)});
  }
  results.peak_bytes = model.load().peak_bytes();
  return results;
}

void print_text(const Results& results, const Model& model, const BenchmarkOptions& options) {
  print_line(
      fmt::format("{}, reading {:.1f} GB/s", device_of(model.backend()), results.bandwidth / 1e9));
  print_line(
      fmt::format("loaded in {:.2f} s, first token after {:.2f} s; peak memory {}, planned {}",
                  results.load_seconds, results.first_token_seconds,
                  format_bytes(results.peak_bytes), format_bytes(model.plan().footprint.total())));
  if (results.prefill) {
    print_line(
        fmt::format("prefill of {}: {}", options.prompt_tokens, format_rate(*results.prefill)));
    print_kernels(results.prefill->kernels, results.bandwidth);
  }
  for (const DecodeResult& decode : results.decodes) {
    print_line(fmt::format("decode, {} stream{} at depth {}: {}, {:.0f}% of the bandwidth",
                           decode.load.streams, decode.load.streams == 1 ? "" : "s",
                           decode.load.depth, format_rate(decode.measured),
                           100 * decode.bytes_per_second() / results.bandwidth));
    print_kernels(decode.measured.kernels, results.bandwidth);
  }
}

void print_json(const Results& results, const DecodeResult* decode, const Model& model,
                const BenchmarkOptions& options) {
  JsonObject json;
  add_device(json, model.backend());
  json.add("prompt_tokens", options.prompt_tokens).add("decode_steps", options.decode_steps);
  if (decode != nullptr) json.add("streams", decode->load.streams).add("depth", decode->load.depth);
  add_phase(json, "prefill", results.prefill ? &*results.prefill : nullptr, results.bandwidth);
  add_phase(json, "decode", decode ? &decode->measured : nullptr, results.bandwidth);
  json.add("bandwidth_share",
           decode ? std::optional(decode->bytes_per_second() / results.bandwidth) : std::nullopt)
      .add("bandwidth_bytes_s", results.bandwidth)
      .add("peak_bytes", results.peak_bytes)
      .add("footprint", json_of(model.plan().footprint))
      .add("load_seconds", results.load_seconds)
      .add("first_token_seconds", results.first_token_seconds);
  add_spill(json, model.plan());
  print_line(json.text());
}

}  // namespace

void execute(const BenchCommand& command) {
  const std::filesystem::path path = locate(command.model);
  if (is_pipeline(path)) return bench_painter(path, command);
  if (command.vision) return bench_vision(command);
  const BenchmarkOptions options = options_of(command);
  const Checkpoint checkpoint = open_other_model(path, command.model);
  if (is_encoder(checkpoint.config)) return bench_embedder(checkpoint, command);
  ModelArguments arguments = command.model;
  arguments.workload.streams = options.most_streams();
  arguments.workload.longest = options.longest_sequence();
  Model model = plan_model(trace_network(checkpoint), arguments);

  Results results = measure(model, options, command.since_start);
  model.unload();  // measuring the bandwidth takes memory of its own
  results.bandwidth = model.backend().measure_bandwidth();
  if (!command.json) return print_text(results, model, options);
  if (results.decodes.empty()) print_json(results, nullptr, model, options);
  for (const DecodeResult& decode : results.decodes) print_json(results, &decode, model, options);
}

}  // namespace quern::cli
