// Finding and opening what commands are given.
#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "engine/model.h"
#include "text/json_writer.h"

namespace quern::cli {

/// Downloads the model if need be.
std::filesystem::path locate(const ModelArguments& arguments, Need need = Need::model);
/// For commands that take picture models too. Refuses the options that only those have.
Checkpoint open_other_model(const std::filesystem::path& path, const ModelArguments& arguments);

/// Plans the model on its device, and reads no weight. The workload's `streams`, `scored_rows` and
/// `longest` are the command's to set.
Model plan_model(Network network, const ModelArguments& arguments);

/// For commands that leave it to the engine to open the device: says why a GPU is passed over.
void explain_device(const ModelArguments& arguments);
/// "cuda (NVIDIA H100 80GB HBM3)".
std::string device_of(const Backend& backend);
/// Adds the keys that say where a model runs.
void add_device(JsonObject& json, const Backend& backend);
JsonObject json_of(const Footprint& footprint);
/// Adds what the CPU holds for a GPU, if anything.
void add_spill(JsonObject& json, const MemoryPlan& plan);

/// Whichever way it was saved. "-" is standard input.
std::string read_document(const std::string& path);
/// Fails with `otherwise` as a usage error when there is neither text nor file.
std::string read_exact_text(const TextArguments& input, const char* otherwise);

}  // namespace quern::cli
