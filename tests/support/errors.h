#pragma once

#include <string>

#include "base/error.h"

namespace quern::testing {

/// The message of the Error that `action` throws, to be matched with HasSubstr.
template <typename Action>
std::string error_of(Action&& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace quern::testing
