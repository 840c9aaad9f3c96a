// What the commands for embedding models and rerankers share.
#pragma once

#include <memory>
#include <optional>

#include "cli/commands.h"
#include "engine/embedder.h"

namespace quern::cli {

/// Plans the model on its device, shows its notes, and reads no weight.
std::unique_ptr<Embedder> plan_embedder(const Checkpoint& checkpoint,
                                        const ModelArguments& arguments, const Senses& senses = {},
                                        std::optional<int64_t> total_tokens = {});

/// Downloads the model if need be.
std::unique_ptr<Embedder> plan_embedder(const ModelArguments& arguments, const Senses& senses = {});

void bench_embedder(const Checkpoint& checkpoint, const BenchCommand& command);

}  // namespace quern::cli
