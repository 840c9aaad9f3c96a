#include "capi/model.h"

#include <fmt/ranges.h>

#include <future>
#include <limits>
#include <utility>

#include "checkpoint/hub.h"
#include "engine/devices.h"
#include "engine/memory_plan.h"
#include "models/registry.h"

namespace quern::capi {
namespace {

constexpr int kUsualStreams = 16;
constexpr int kQueue = 1 << 16;

Progress progress_of(const quern_model_options& options) {
  return [options](std::string_view what, int64_t done, int64_t total) {
    if (options.progress == nullptr) return;
    if (options.progress(options.user_data, std::string(what).c_str(), done, total) == 0) return;
    fail(Fault::cancelled, "opening the model was cancelled");
  };
}

ServiceOptions service_options(const quern_model_options& options) {
  check_flags(options.flags, QUERN_DETERMINISTIC | QUERN_LOCK_WEIGHTS);
  if (options.memory < 0)
    fail(Fault::usage, "memory is {}: expected a size in bytes", options.memory);
  const int cache = read_choice(options.cache, "cache", {"bf16", "q8"}).value_or(0);
  ServiceOptions chosen{
      .device = optional_name(options.device).value_or("auto"),
      .backend = {.threads = read_count(options.threads, "threads", kMostThreads).value_or(0),
                  .cache = static_cast<CacheFormat>(cache),
                  .lock_weights = (options.flags & QUERN_LOCK_WEIGHTS) != 0},
      .memory = options.memory > 0 ? std::optional(options.memory) : std::nullopt,
      .deterministic = (options.flags & QUERN_DETERMINISTIC) != 0,
      .streams = read_count(options.streams, "streams", kMostStreams).value_or(kUsualStreams),
      .queue = kQueue,
      .audio_seconds = std::numeric_limits<int>::max()};
  check_device_name(chosen.device);  // before any download
  return chosen;
}

ModelSource source_of(const std::string& name, const quern_model_options& options) {
  ModelSource source{.name = name,
                     .context = read_count(options.context, "context", kLongestContext),
                     .embeds_media = true};
  if (const auto choice = read_choice(options.quantize, "quantize", {"q8", "q4"})) {
    source.files.quantize = *choice == 0 ? Type::q8_0 : Type::q4_0;
  }
  source.path = locate_model(name, Need::model, progress_of(options), check_family);
  return source;
}

std::unique_ptr<quern_model> open_model(const std::string& name,
                                        const quern_model_options& options) {
  constexpr std::chrono::milliseconds kReportEvery{50};
  constexpr int64_t kWhole = 1000;
  ServiceOptions chosen = service_options(options);
  const auto loaded = std::make_shared<std::promise<ModelStatus>>();
  std::future<ModelStatus> outcome = loaded->get_future();
  chosen.on_loaded = [loaded](const ModelStatus& status) { loaded->set_value(status); };

  auto model = std::make_unique<quern_model>();
  model->service = std::make_unique<Service>(std::vector{source_of(name, options)}, chosen);
  const Progress progress = progress_of(options);
  do {
    progress("loading", static_cast<int64_t>(model->service->model(name).progress * kWhole),
             kWhole);
  } while (outcome.wait_for(kReportEvery) != std::future_status::ready);
  model->status = outcome.get();
  if (model->status.state == ModelState::failed)
    throw Error(model->status.fault, model->status.error);
  if (chosen.device == "auto" && !model->status.device.starts_with("cuda")) {
    // The service does not say why it passed over a GPU.
    open_backend("auto", chosen.backend,
                 [&](std::string_view why) { model->status.notes.emplace_back(why); });
  }
  model->notes = fmt::to_string(fmt::join(model->status.notes, "\n"));
  return model;
}

uint32_t bits_of(const Abilities& can) {
  return (can.generates ? QUERN_GENERATES : 0) | (can.chats ? QUERN_CHATS : 0) |
         (can.sees ? QUERN_SEES : 0) | (can.hears ? QUERN_HEARS : 0) |
         (can.embeds ? QUERN_EMBEDS : 0) | (can.reranks ? QUERN_RERANKS : 0) |
         (can.paints ? QUERN_DRAWS : 0);
}

}  // namespace
}  // namespace quern::capi

using namespace quern::capi;

void quern_model_retain(quern_model* model) {
  retain(model);
}

void quern_model_release(quern_model* model) {
  release(model);
}

quern_status quern_model_open(const char* name, const quern_model_options* options,
                              quern_model** model) {
  return guarded([&] {
    quern_model*& opened = required(model, "model");
    opened = open_model(&required(name, "name"), read_struct(options, "options")).release();
  });
}

quern_status quern_model_describe(const quern_model* model, quern_model_info* info) {
  return guarded([&] {
    const quern::ModelStatus& status = required(model, "model").status;
    write_struct({.family = status.family.c_str(),
                  .device = status.device.c_str(),
                  .notes = model->notes.c_str(),
                  .memory = status.footprint.total(),
                  .abilities = bits_of(status.abilities),
                  .context = status.context,
                  .vocabulary = status.vocabulary,
                  .dimensions = status.dimensions},
                 info, "info");
  });
}
