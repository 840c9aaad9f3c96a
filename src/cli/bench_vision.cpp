#include "cli/bench_vision.h"

#include <fmt/format.h>

#include <vector>

#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/measurements.h"
#include "cli/media_inputs.h"
#include "engine/devices.h"
#include "engine/vision_benchmark.h"

namespace quern::cli {
namespace {

void print_text(const VisionMeasurement& result, const Backend& backend, double bandwidth) {
  const std::vector<double> runs = result.milliseconds();
  print_line(fmt::format("{}, reading {:.1f} GB/s", device_of(backend), bandwidth / 1e9));
  print_line(fmt::format("vision, {} patches to {} soft tokens: {:.2f} ms ({:.2f} to {:.2f})",
                         result.patches, result.soft_tokens, result.median_milliseconds(),
                         runs.front(), runs.back()));
  print_kernels(result.measured.kernels, bandwidth);
}

void print_json(const VisionMeasurement& result, const Backend& backend, double bandwidth,
                const Footprint& footprint) {
  JsonObject json;
  add_device(json, backend);
  json.add("patches", result.patches)
      .add("soft_tokens", result.soft_tokens)
      .add("vision_ms", result.median_milliseconds())
      .add("vision_runs_ms", result.milliseconds());
  add_kernels(json, "vision", result.measured.kernels, bandwidth);
  json.add("peak_bytes", result.peak_bytes).add("footprint", json_of(footprint));
  print_line(json.text());
}

}  // namespace

void bench_vision(const BenchCommand& command) {
  const ModelArguments& arguments = command.model;
  const Towers towers =
      towers_for(open_checkpoint(locate(arguments, Need::checkpoint), arguments.files),
                 {.sight = true}, arguments);
  const auto backend = open_backend(arguments.device, arguments.backend, note);
  MediaEncoder media(towers, *backend, arguments.workload.memory);
  const VisionMeasurement result =
      time_vision(media, command.options.runs, command.options.profile, progress_bar());
  const double bandwidth = backend->measure_bandwidth();
  if (command.json) return print_json(result, *backend, bandwidth, media.footprint());
  print_text(result, *backend, bandwidth);
}

}  // namespace quern::cli
