#pragma once

#include <memory>

#include "engine/spill.h"

namespace quern {

/// Loads both parts of a model that has spilled. The result stands for `program`, the GPU's part,
/// and has the CPU compute its Handoffs. All the arguments must outlive it.
std::unique_ptr<Executor> load_split(const Backend& gpu, const Program& program, const Spill& spill,
                                     const Progress& progress);

}  // namespace quern
