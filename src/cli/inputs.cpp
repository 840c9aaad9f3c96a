#include "cli/inputs.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/input_file.h"
#include "checkpoint/checkpoint.h"
#include "cli/console.h"
#include "engine/devices.h"
#include "text/corpus.h"

namespace quern::cli {

std::filesystem::path locate(const ModelArguments& arguments, Need need) {
  return locate_model(arguments.name, need, download_bar(), check_family);
}

Checkpoint open_other_model(const std::filesystem::path& path, const ModelArguments& arguments) {
  const PipelineOptions& parts = arguments.pipeline;
  if (arguments.backend.fp8 || arguments.tile || !parts.loras.empty() || !parts.vae.empty() ||
      !parts.text_encoder.empty() || !parts.tokenizer.empty()) {
    fail(Fault::usage,
         "--fp8, --tile, --lora, --vae, --text-encoder and --tokenizer are for picture models, "
         "which {} is not",
         arguments.name);
  }
  return open_checkpoint(path, arguments.files);
}

Model plan_model(Network network, const ModelArguments& arguments) {
  if (arguments.workload.context > network.context) {
    note(fmt::format("--context {} is beyond the {} tokens that the model was trained for",
                     *arguments.workload.context, network.context));
  }
  std::unique_ptr<Backend> backend = open_backend(arguments.device, arguments.backend, note);
  Workload workload = arguments.workload;
  if (backend->is_gpu()) workload.spill = arguments.backend;
  return {std::move(network), std::move(backend), workload, note};
}

void explain_device(const ModelArguments& arguments) {
  if (arguments.device == "auto") open_backend("auto", {.cache = arguments.backend.cache}, note);
}

std::string device_of(const Backend& backend) {
  return fmt::format("{} ({})", backend.name(), backend.description());
}

void add_device(JsonObject& json, const Backend& backend) {
  json.add("device", backend.name()).add("device_description", backend.description());
}

JsonObject json_of(const Footprint& footprint) {
  return JsonObject()
      .add("weights_bytes", footprint.weights)
      .add("cache_bytes", footprint.cache)
      .add("working_bytes", footprint.working)
      .add("total_bytes", footprint.total());
}

void add_spill(JsonObject& json, const MemoryPlan& plan) {
  if (!plan.spill) return;
  json.add("spill", JsonObject()
                        .add("expert_layers", plan.spill->expert_layers)
                        .add("whole_layers", plan.spill->layers)
                        .add("caches", plan.spill->caches)
                        .add("streamed_above_tokens", plan.spill->most_tokens)
                        .add("footprint", json_of(plan.spill->footprint)));
}

std::string read_document(const std::string& path) {
  InputFile file(path);
  return quern::read_document(file);
}

std::string read_exact_text(const TextArguments& input, const char* otherwise) {
  if (input.text) return *input.text;
  if (!input.file) fail(Fault::usage, "{}", otherwise);
  InputFile file(*input.file);
  file.limit_to(kLargestText);
  std::string text;
  std::array<char, 1 << 16> block{};
  while (const size_t count = file.read(block)) text.append(block.data(), count);
  return text;
}

}  // namespace quern::cli
