#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace quern {

/// What a front door needs to choose an exit code or a status.
enum class Fault : uint8_t {
  usage,             // an option or argument that can never be right
  bad_input,         // a damaged or contradictory file or request
  unsupported,       // well formed, but not something quern runs
  io,                // the file system or the network failed
  out_of_memory,     // does not fit the host or the device
  context_overflow,  // more tokens than the context holds
  cancelled,
  device,    // the driver or the GPU failed
  internal,  // a bug in quern
};

/// The library's only exception. Its message is one line: the file, field or tensor, what was
/// expected, and what to do next.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <typename... Args>
[[noreturn]] void fail(Fault fault, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fault, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace quern
