#include <cmath>
#include <filesystem>
#include <numeric>
#include <random>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/npy_reader.h"
#include "base/npy_writer.h"
#include "base/output_file.h"
#include "base/terminal.h"
#include "checkpoint/file_checks.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/painting.h"
#include "engine/paint_job.h"
#include "media/picture_encoding.h"

namespace quern::cli {
namespace {

namespace fs = std::filesystem;

Latent read_noise(const std::string& path) {
  NpyArray array = read_npy(path, kLargestPicture.area());
  std::vector<int64_t> shape = array.shape;
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() != 3) {
    fail(Fault::bad_input, "{} is {}: expected noise as [channels, height / 8, width / 8]", path,
         format_shape(array.shape));
  }
  return {static_cast<int>(shape[0]),
          {static_cast<int>(shape[1]), static_cast<int>(shape[2])},
          std::move(array.values)};
}

PaintRequest request_of(const ImageCommand& command) {
  PaintRequest request = command.request;
  // 32 bits, so that a reported seed survives JSON readers that hold numbers as doubles.
  request.seed = command.seed ? *command.seed : std::random_device()();
  if (command.noise_file) request.noise = read_noise(*command.noise_file);
  if (command.source_file) request.source = decode_picture(MediaSource(*command.source_file));
  if (command.mask_file) request.mask = decode_picture(MediaSource(*command.mask_file));
  return request;
}

// Of several pictures, mill.png becomes mill-1.png, mill-2.png and so on.
fs::path numbered(fs::path path, int index, int count) {
  if (count == 1) return path;
  return path.replace_filename(
      fmt::format("{}-{}{}", path.stem().string(), index + 1, path.extension().string()));
}

// Finds out before the work what would otherwise fail after it. Opening a pipe would end it.
void try_writing(const fs::path& path) {
  if (std::error_code ignored; !fs::is_fifo(path, ignored)) const OutputFile trial(path);
}

// Names alone, since a picture is passed on and a path may tell of its owner.
std::string settings_of(const ImageCommand& command, const PaintOrder& order, uint64_t seed) {
  const auto name_of = [](const fs::path& path) {
    return (path.has_filename() ? path : path.parent_path()).filename().string();
  };
  std::string text =
      fmt::format("{}, Model: {}", describe(order, seed), name_of(command.model.name));
  for (const Lora& lora : command.model.pipeline.loras) {
    text += fmt::format(", LoRA: {} at {}", name_of(lora.path), lora.strength);
  }
  return text;
}

// Ctrl-C ends the program at once at any other time. Here it waits until no draft is left.
void save(const ImageCommand& command, const PaintOrder& order, const Painting& painting,
          int index) {
  const int count = order.request.count;
  const std::string bytes = encode_picture(
      painting.picture, {.format = command.format,
                         .quality = command.quality.value_or(PictureEncoding().quality),
                         .notes = {{kSettingsKeyword, settings_of(command, order, painting.seed)}},
                         .threads = command.model.backend.threads});
  InterruptTrap trap;
  OutputFile file(numbered(command.out, index, count));
  file.write(bytes);
  file.commit();
  if (command.latent_file) {
    const auto& [channels, raster, values] = painting.latent;
    NpyWriter<float> latent(numbered(*command.latent_file, index, count),
                            {raster.height, raster.width}, channels);
    latent.write(values);
    latent.commit();
  }
  if (trap.take()) fail(Fault::cancelled, "interrupted");
}

double sum_of(const std::vector<double>& seconds) {
  return std::reduce(seconds.begin(), seconds.end());
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::ceil(seconds));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

// The bar counts evaluations, and a decode as the share of one that it usually takes.
void show_progress(const PaintJob& job, const Progress& bar) {
  constexpr int kDecodesInAnEvaluation = 2;
  const PaintTimes& times = job.times();
  const int64_t done = kDecodesInAnEvaluation * job.evaluations_done() + std::ssize(times.decodes);
  const int64_t total = kDecodesInAnEvaluation * job.evaluations() + job.order().request.count;
  if (done == 0) return bar("painting", done, total);
  const double pace = (sum_of(times.evaluations) + sum_of(times.decodes)) / done;
  bar(fmt::format("painting, {} left", format_duration(pace * (total - done))), done, total);
}

void print_json(const PaintJob& job, const Backend& backend, const std::vector<std::string>& files,
                double saving, double total) {
  const PaintRequest& request = job.order().request;
  const PaintTimes& times = job.times();
  std::vector<uint64_t> seeds(request.noise ? 0 : request.count);
  std::iota(seeds.begin(), seeds.end(), request.seed);
  JsonObject json;
  json.add("files", files)
      .add("seeds", seeds)
      .add("width", request.size->width)
      .add("height", request.size->height)
      .add("steps", request.steps)
      .add("guidance", request.guidance)
      .add("shift", request.shift)
      .add("strength", request.strength)
      .add("prompt_tokens", job.order().tokens.size())
      .add("evaluations", job.evaluations())
      .add("load_seconds", times.loading)
      .add("encode_seconds", times.encoding)
      .add("prompt_seconds", times.prompts)
      .add("denoise_seconds", sum_of(times.evaluations))
      .add("decode_seconds", sum_of(times.decodes))
      .add("save_seconds", saving)
      .add("total_seconds", total);
  add_device(json, backend);
  print_line(json.text());
}

}  // namespace

void execute(const ImageCommand& command) {
  const Stopwatch since_start;
  if (command.quality && command.format == PictureFormat::png) {
    fail(Fault::usage, "--quality is for JPEG and WebP, but {} is a PNG", command.out);
  }
  PaintRequest request = request_of(command);
  try_writing(numbered(command.out, 0, request.count));
  if (command.latent_file) try_writing(numbered(*command.latent_file, 0, request.count));
  PictureModel model = open_picture_model(locate(command.model), command.model);
  PaintOrder order = model.prepare(std::move(request));
  const auto painter =
      plan_painter(std::move(model), order, command.model, order.request.count == 1);

  PaintJob job(*painter, std::move(order));
  const Progress bar = progress_bar();
  std::vector<std::string> files;
  double saving = 0;
  while (!job.finished()) {
    show_progress(job, bar);
    const std::optional<Painting> painting = job.advance(progress_bar());
    if (!painting) continue;
    const Stopwatch stopwatch;
    const int index = static_cast<int>(files.size());
    save(command, job.order(), *painting, index);
    saving += stopwatch.seconds();
    files.push_back(numbered(command.out, index, command.request.count).string());
    if (!command.json) print_line(files.back());
  }
  const double seconds = since_start.seconds();
  if (command.json) return print_json(job, painter->backend(), files, saving, seconds);
  const PaintRequest& made = job.order().request;
  print_aside(fmt::format("{}, {} steps{}: {:.2f} s, after {:.2f} s of loading\n",
                          to_string(*made.size), job.order().steps(),
                          made.noise ? "" : fmt::format(", seed {}", made.seed),
                          seconds - job.times().loading, job.times().loading));
}

}  // namespace quern::cli
