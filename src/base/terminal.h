// The standard streams and Ctrl-C, for programs. The library itself uses neither.
#pragma once

#include <chrono>
#include <cstdint>

namespace quern {

enum class StandardStream : uint8_t { input, output, error };

bool is_terminal(StandardStream stream);

/// The columns of the terminal that standard error goes to.
int terminal_width();

/// Whether standard input has data, or has ended, within `patience`.
bool input_arrives(std::chrono::milliseconds patience);

/// Makes a write to a closed pipe fail with EPIPE, so that destructors still run.
void survive_closed_pipes();

/// While one exists, Ctrl-C only sets a flag. A second Ctrl-C before the flag is taken ends the
/// process as usual.
class InterruptTrap {
 public:
  InterruptTrap();
  ~InterruptTrap();
  InterruptTrap(const InterruptTrap&) = delete;
  InterruptTrap& operator=(const InterruptTrap&) = delete;

  /// Whether Ctrl-C was pressed since the last call.
  bool take();

 private:
  void (*previous_)(int) = nullptr;
};

/// Ends the process as Ctrl-C would have, which tells a shell to leave its loop or script.
[[noreturn]] void exit_interrupted();

}  // namespace quern
