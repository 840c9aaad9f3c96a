// What the commands for embedding models and rerankers share.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "cli/commands.h"
#include "engine/embedder.h"

namespace quern::cli {

/// Plans the model on its device, shows its notes, and reads no weight.
std::unique_ptr<Embedder> plan_embedder(const std::filesystem::path& path,
                                        const ModelArguments& arguments,
                                        std::optional<int64_t> total_tokens = {});

void bench_embedder(const std::filesystem::path& path, const BenchCommand& command);

}  // namespace quern::cli
