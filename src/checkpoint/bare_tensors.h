// Files of tensors with no config, as ComfyUI and stable-diffusion.cpp keep their networks.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"

namespace quern {

/// The tensors of a safetensors or GGUF model under their stored names. FP8 ones are presented as
/// BF16, times any scales that come with them.
Checkpoint open_bare_tensors(const std::filesystem::path& path);

/// What stands before `landmark` in the name of a tensor that ends with it.
std::optional<std::string> prefix_before(const Checkpoint& checkpoint, std::string_view landmark);

/// The one network of a file that has the tensor `landmark`, without the prefix of its names.
/// `what` says in an error which network that is.
Checkpoint network_with(const Checkpoint& file, std::string_view landmark, std::string_view what);

/// How many modules `list`.0, `list`.1, ... there are.
int count_modules(const Checkpoint& checkpoint, std::string_view list);

}  // namespace quern
