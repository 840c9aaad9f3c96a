#pragma once

#include <cstdint>

namespace quern::testing {

/// The calls to operator new so far, on all threads. Link quern_allocations, which replaces it.
int64_t allocations();

}  // namespace quern::testing
