#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/measurements.h"
#include "cli/painting.h"
#include "engine/paint_benchmark.h"

namespace quern::cli {
namespace {

constexpr int kCaptionTokens = 128;
constexpr int kSteps = 8;

using Times = PaintMeasurement::Times;

void print_text(const PaintMeasurement& result, const Painter& painter, const PaintOrder& order,
                double bandwidth) {
  const auto print_times = [&](const std::string& what, const Times& times) {
    print_line(fmt::format("{}: {:.2f} ms ({:.2f} to {:.2f})", what, 1e3 * times.median(),
                           1e3 * times.runs.front(), 1e3 * times.runs.back()));
    print_kernels(times.kernels, bandwidth);
  };
  print_line(fmt::format("{}, reading {:.1f} GB/s", device_of(painter.backend()), bandwidth / 1e9));
  print_line(fmt::format("loaded in {:.2f} s; peak memory {}, planned {}", result.load_seconds,
                         format_bytes(result.peak_bytes),
                         format_bytes(painter.footprint().total())));
  print_times(fmt::format("prompt of {} tokens", order.tokens.size()), result.prompt);
  print_times(fmt::format("evaluation at {}", to_string(order.size())), result.evaluation);
  print_times("VAE decode", result.decode);
  print_times("PNG", result.png);
  print_times(fmt::format("prompt to PNG in {} steps", order.steps()), result.picture);
}

void print_json(const PaintMeasurement& result, const Painter& painter, const PaintOrder& order,
                double bandwidth) {
  JsonObject json;
  add_device(json, painter.backend());
  json.add("width", order.size().width)
      .add("height", order.size().height)
      .add("prompt_tokens", order.tokens.size())
      .add("steps", order.steps());
  const auto add_times = [&](const std::string& name, const Times& times) {
    json.add(name + "_ms", 1e3 * times.median());
    add_kernels(json, name, times.kernels, bandwidth);
  };
  add_times("prompt", result.prompt);
  add_times("image_step", result.evaluation);
  add_times("vae", result.decode);
  add_times("png", result.png);
  json.add("picture_seconds", result.picture.median())
      .add("picture_runs_seconds", result.picture.runs)
      .add("bandwidth_bytes_s", bandwidth)
      .add("peak_bytes", result.peak_bytes)
      .add("footprint", json_of(painter.footprint()))
      .add("load_seconds", result.load_seconds);
  print_line(json.text());
}

}  // namespace

void bench_painter(const std::filesystem::path& path, const BenchCommand& command) {
  if (command.vision) fail(Fault::usage, "--vision times a tower, which a picture model lacks");
  const BenchmarkOptions& options = command.options;
  PictureModel model = open_picture_model(path, command.model);
  const PaintRequest request{
      .prompt = model.prompt_of(command.prompt_given ? options.prompt_tokens : kCaptionTokens),
      .size = command.size,
      .steps = command.steps.value_or(kSteps),
      .guidance = 0};
  const PaintOrder order = model.prepare(request);
  const auto painter = plan_painter(std::move(model), order, command.model);
  const PaintMeasurement result =
      time_painter(*painter, request, options.runs, options.profile, progress_bar());
  (command.json ? print_json : print_text)(result, *painter, order,
                                           painter->backend().measure_bandwidth());
}

}  // namespace quern::cli
