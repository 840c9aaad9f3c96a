// What the commands share that take a text-to-image model.
#pragma once

#include <filesystem>
#include <memory>

#include "cli/commands.h"
#include "engine/painter.h"

namespace quern::cli {

/// Downloads any parts that are given by name. Refuses a model of another kind.
PictureModel open_picture_model(const std::filesystem::path& path, const ModelArguments& arguments);

/// Plans for just `order`, says what the user should know of both, and reads no matrix. `once` is
/// as in PainterOptions.
std::unique_ptr<Painter> plan_painter(PictureModel model, const PaintOrder& order,
                                      const ModelArguments& arguments, bool once = false);

void bench_painter(const std::filesystem::path& path, const BenchCommand& command);

}  // namespace quern::cli
