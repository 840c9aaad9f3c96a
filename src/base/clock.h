#pragma once

#include <ctime>

namespace quern {

/// The date and time in the host's time zone.
std::tm local_time();

}  // namespace quern
