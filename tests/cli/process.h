// Runs the real program, as a shell would.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace quern::testing {

using Words = std::vector<std::string>;

struct Result {
  int code = 0;  // 128 + the signal, if one ended the program
  std::string out;
  std::string err;
  int64_t peak_bytes = 0;
};

/// What the system allows the program; 0 is no cap. Sanitizers get no cap on memory, which they
/// reserve by the terabyte, and twenty times the seconds.
struct Caps {
  int processor_seconds = 0;
  int64_t memory_bytes = 0;  // of the heap and the stacks, used or not
  int64_t file_bytes = 0;    // writing more fails, as on a full disk
};

struct Launch {
  std::string input;
  Words environment;           // NAME=value, on top of this process's
  bool output_closed = false;  // standard output is a pipe that nobody reads
  Caps caps;
};

Result run_quern(const Words& arguments, const Launch& launch = {});

/// The program on a pseudo-terminal of its own.
class Terminal {
 public:
  explicit Terminal(const Words& arguments, const Caps& caps = {});
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  void type(std::string_view keys) const;
  void signal(int number) const;
  /// What all its threads have used so far.
  double processor_seconds() const;
  /// What is shown up to and including `text`. Throws if that does not come.
  std::string read_until(std::string_view text);
  /// Reads until the line editor shows `prompt` and is taking keys.
  std::string await_prompt(std::string_view prompt = "> ");
  /// Waits for the program to end, and gives its exit code.
  int finish();

 private:
  bool read_more();

  pid_t child_ = -1;
  int master_ = -1;
  std::string unread_;
};

}  // namespace quern::testing
