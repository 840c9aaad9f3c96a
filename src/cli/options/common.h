// The options and bounds that several commands share.
#pragma once

#include "cli/commands.h"
#include "cli/options/arguments.h"

namespace quern::cli {

constexpr int kLargestChunk = 8192;

void add_model_name(const Arguments& args, std::string& name);
void add_loading(const Arguments& command, ModelArguments& model);
/// The name, and the options for loading.
void add_model(const Arguments& command, ModelArguments& model);
void add_sampling(const Arguments& command, const std::string& group, SamplingChoices& choices);
/// `usual` and `budgets` are the defaults, as the help states them.
void add_image_tokens(const Arguments& args, const std::string& usual, ModelArguments& model);
void add_media(const Arguments& command, std::vector<MediaFile>& files, ModelArguments& model,
               const std::string& budgets = "280, and 70 for a frame");
void add_pipeline(const Arguments& command, ModelArguments& model);
void add_size(const Arguments& args, std::optional<PictureSize>& size);
void add_json(const Arguments& args, bool& json);

}  // namespace quern::cli
