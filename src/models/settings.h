#pragma once

#include <string>

#include "base/error.h"
#include "checkpoint/config.h"
#include "checkpoint/file_checks.h"

namespace quern {

/// Fails unless the config's `key` is absent or says `supported`.
inline void require_setting(const Config& config, const char* key, const std::string& supported) {
  const std::string value = config.text(key, supported);
  if (value == supported) return;
  fail(Fault::unsupported, "{}: {} is {}; only {} is supported", config.source(), key,
       printable(value), supported);
}

}  // namespace quern
