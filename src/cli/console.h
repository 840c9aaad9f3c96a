// All that the program prints. Results go to standard output, everything else to standard error.
// On a terminal, control characters are shown and not obeyed, since models and files are untrusted.
#pragma once

#include <string_view>

#include "base/progress.h"

namespace quern::cli {

/// Thrown when the reader of standard output has gone, as `head` does. It needs no message.
struct OutputClosed {};

void print(std::string_view text);
void print_line(std::string_view text);

/// Standard error, faint on a terminal.
void print_aside(std::string_view text);
/// A line on standard error, after the program's name.
void note(std::string_view message);

/// Draws a bar on standard error once work has taken a moment, if that is a terminal. Any other
/// output erases it.
Progress progress_bar();
/// The same for bytes. Without a terminal it says once that each file is being fetched.
Progress download_bar();

}  // namespace quern::cli
