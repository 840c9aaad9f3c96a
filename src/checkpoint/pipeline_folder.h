// How diffusers lays out a pipeline: an index, and a folder for each part.
#pragma once

#include <filesystem>
#include <string_view>

namespace quern {

inline constexpr char kPipelineIndex[] = "model_index.json";
inline constexpr char kTransformerFolder[] = "transformer";
inline constexpr char kTextEncoderFolder[] = "text_encoder";
inline constexpr char kTokenizerFolder[] = "tokenizer";
inline constexpr char kVaeFolder[] = "vae";
inline constexpr char kSchedulerFolder[] = "scheduler";
inline constexpr char kSchedulerConfig[] = "scheduler_config.json";

bool is_pipeline_folder(const std::filesystem::path& path);

/// The folder of `part` if `path` is a pipeline's, and otherwise `path`.
std::filesystem::path within_pipeline(const std::filesystem::path& path, std::string_view part);

/// Fails unless the folder's index is of a pipeline that quern runs.
void check_pipeline_index(const std::filesystem::path& folder);

}  // namespace quern
