// quern-synth writes a checkpoint with a published model's shapes and random weights. Speed depends
// on shapes and types, not on training, so engines can be timed on it.
#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <optional>

#include "base/system.h"
#include "base/threads.h"
#include "synth/formats.h"

namespace quern::synth {
namespace {

const std::map<std::string, std::vector<FilePlan> (*)(const Order&)> kFormats{
    {"gguf", plan_gguf},
    {"safetensors", plan_safetensors},
    {"original", plan_original},
    {"metal", plan_metal},
    {"mlx", plan_mlx}};

struct Options {
  std::string preset;
  std::string out;
  std::string format;
  std::optional<std::string> type;
  std::optional<int> layers;
  std::optional<int> experts;
  std::optional<int> vocabulary;
  int parts = 1;
  uint32_t seed = 0;
  int threads = default_thread_count();
};

void declare(CLI::App& app, Options& options) {
  app.add_option("preset", options.preset, "The model whose shapes to use")
      ->required()
      ->check(CLI::IsMember(presets()));
  app.add_option("out", options.out, "A file for gguf and metal, otherwise a folder")->required();
  app.add_option("--format", options.format, "By default gguf, and safetensors for z-image")
      ->check(CLI::IsMember(kFormats));
  app.add_option("--type", options.type,
                 "Of the matrices; gpt-oss's experts are always MXFP4. gguf: Q4_K_M or any single "
                 "type, such as Q4_0; mlx: 2bit to 6bit, 8bit or BF16; others: BF16, F16 or F32");
  app.add_option("--layers", options.layers,
                 "Of the model, and the most that a tower or z-image's transformer keeps")
      ->check(CLI::Range(1, 1024));
  app.add_option("--experts", options.experts)->check(CLI::Range(kActiveExperts, 1024));
  app.add_option("--vocabulary", options.vocabulary)->check(CLI::Range(512, 1 << 20));
  app.add_option("--split", options.parts, "The number of files")->check(CLI::Range(1, 999));
  app.add_option("--seed", options.seed)->capture_default_str();
  app.add_option("--threads", options.threads)->check(CLI::Range(1, 1024));
}

Order order_from(const Options& options) {
  const Preset& preset = presets().at(options.preset);
  Order order{.model = preset.architecture, .out = options.out, .parts = options.parts};
  if (options.format == "gguf") order.type = preset.gguf_type;
  if (options.format == "mlx") order.type = preset.mlx_type;
  if (options.format == "safetensors") order.type = preset.safetensors_type;
  order.type = options.type.value_or(order.type);
  Architecture& model = order.model;
  if (options.experts && model.experts == 0)
    fail(Fault::usage, "{} has no experts", options.preset);
  model.layers = options.layers.value_or(model.layers);
  if (options.layers) {
    for (Tower* tower : {&model.vision, &model.audio, &model.diffusion}) {
      tower->layers = std::min(tower->layers, *options.layers);
    }
  }
  model.experts = options.experts.value_or(model.experts);
  model.vocabulary = options.vocabulary.value_or(model.vocabulary);
  return order;
}

bool paints(const Options& options) {
  return presets().at(options.preset).architecture.diffusion.layers > 0;
}

std::vector<FilePlan> plan(const Options& options) {
  const Order order = order_from(options);
  if (order.model.embeds()) return plan_embedding_gemma(order, options.format);
  if (!paints(options)) return kFormats.at(options.format)(order);
  if (options.format != "safetensors") fail(Fault::usage, "z-image comes only as safetensors");
  return plan_z_image(order);
}

int run(int argc, char** argv) {
  CLI::App app("Writes a checkpoint with a published model's shapes and random weights.");
  Options options;
  declare(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const auto start = std::chrono::steady_clock::now();
  if (options.format.empty()) options.format = paints(options) ? "safetensors" : "gguf";
  const std::vector<FilePlan> files = plan(options);
  write_files(files, options.seed, options.threads);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  int64_t bytes = 0;
  for (const FilePlan& file : files) bytes += file.size;
  fmt::print(stderr, "Wrote {} in {:.1f} s\n", format_bytes(bytes), elapsed.count());
  return 0;
}

}  // namespace
}  // namespace quern::synth

int main(int argc, char** argv) {
  try {
    return quern::synth::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "quern-synth: %s\n", error.what());
    const auto* ours = dynamic_cast<const quern::Error*>(&error);
    return ours != nullptr && ours->fault() == quern::Fault::usage ? 2 : 1;
  }
}
