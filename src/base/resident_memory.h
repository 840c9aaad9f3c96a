#pragma once

#include <cstdint>

namespace quern {

/// The bytes of the host's memory that this process holds now.
int64_t resident_host_memory();

}  // namespace quern
