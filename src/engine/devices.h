#pragma once

#include <memory>
#include <string_view>

#include "graph/backend.h"

namespace quern {

/// Opens "cuda", "cpu" or "reference". "auto" is CUDA where a GPU is usable, otherwise the CPU.
std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options);

}  // namespace quern
