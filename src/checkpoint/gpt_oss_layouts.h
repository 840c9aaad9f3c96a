// The ways in which gpt-oss is published, brought into the Checkpoint's scheme.
#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"

namespace quern {

// Part of the architecture, so that some containers do not state them.
constexpr double kYarnBetaFast = 32;
constexpr double kYarnBetaSlow = 1;
constexpr double kSwigluLimit = 7;

/// Separates the interleaved gate and up projections of a Hugging Face checkpoint.
void adapt_gpt_oss(Checkpoint& checkpoint);

/// Whether the config and the tensors are those of OpenAI's `original/` folder.
bool is_original_gpt_oss(const Checkpoint& checkpoint);
void adapt_original_gpt_oss(Checkpoint& checkpoint);

Checkpoint open_metal(const std::filesystem::path& file);

}  // namespace quern
