#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/backend.h"

namespace quern {

/// Uses the best instruction set that this machine offers, or the one that QUERN_CPU_ISA names.
std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options);

/// The instruction sets that this build has kernels for and this machine runs, best first.
std::vector<std::string> cpu_instruction_sets();

/// Uses one of `cpu_instruction_sets()`.
std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options,
                                          std::string_view instruction_set);

}  // namespace quern
