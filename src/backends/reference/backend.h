#pragma once

#include <memory>

#include "graph/backend.h"

namespace quern {

/// Plain f32 loops with no fusion: the definition of every op, against which the others are held.
std::unique_ptr<Backend> open_reference_backend(const BackendOptions& options);

}  // namespace quern
