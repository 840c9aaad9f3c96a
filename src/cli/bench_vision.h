#pragma once

#include "cli/commands.h"

namespace quern::cli {

/// `bench --vision`, which loads the vision tower alone.
void bench_vision(const BenchCommand& command);

}  // namespace quern::cli
