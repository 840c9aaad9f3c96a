#include "cli/console.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "base/terminal.h"

namespace quern::cli {
namespace {

std::atomic<bool> bar_is_drawn = false;  // one thread may print results while another draws

bool on_terminal(StandardStream stream) {
  static const bool output = is_terminal(StandardStream::output);
  static const bool error = is_terminal(StandardStream::error);
  return stream == StandardStream::output ? output : error;
}

bool can_draw() {
  static const bool capable = on_terminal(StandardStream::error) && environment("TERM") != "dumb";
  return capable;
}

// C0 controls and DEL become their pictures, U+2400 on; C1 controls become U+FFFD.
std::string harmless(std::string_view text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const auto next = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
    if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f) {
      shown += "\xe2\x90";
      shown += static_cast<char>(byte == 0x7f ? 0xa1 : 0x80 + byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {
      shown += "\xef\xbf\xbd";
      ++at;
    } else {
      shown += text[at];
    }
  }
  return shown;
}

std::string fit_for(StandardStream stream, std::string_view text) {
  return on_terminal(stream) ? harmless(text) : std::string(text);
}

void write_error(const std::string& bytes) {
  std::fwrite(bytes.data(), 1, bytes.size(), stderr);
}

void erase_bar() {
  if (bar_is_drawn.exchange(false)) write_error("\r\x1b[K");
}

void draw_bar(std::string_view what, const std::string& amount, double share) {
  constexpr int kCells = 24;
  const int filled = std::clamp(static_cast<int>(share * kCells), 0, kCells);
  const std::string gauge = fmt::format(" [{:<{}}] {}", std::string(filled, '='), kCells, amount);
  // A line that wraps cannot be erased.
  const int room = std::max(terminal_width() - 1 - static_cast<int>(gauge.size()), 0);
  write_error(fmt::format("\r{:.{}}{}\x1b[K", harmless(what), room, gauge));
  bar_is_drawn = true;
}

Progress bar(bool in_bytes) {
  constexpr double kSecondsBetweenDraws = 0.1;
  return [in_bytes, since_draw = Stopwatch()](std::string_view what, int64_t done,
                                              int64_t total) mutable {
    if (!can_draw()) return;
    if (total > 0 && done >= total) return erase_bar();
    if (since_draw.seconds() < kSecondsBetweenDraws) return;
    since_draw = Stopwatch();
    if (total == 0) return draw_bar(what, "", 0);
    const double share = static_cast<double>(done) / static_cast<double>(total);
    draw_bar(what,
             in_bytes ? fmt::format("{} of {}", format_bytes(done), format_bytes(total))
                      : fmt::format("{:.0f}%", 100 * share),
             share);
  };
}

}  // namespace

void print(std::string_view text) {
  if (text.empty()) return;
  erase_bar();
  const std::string bytes = fit_for(StandardStream::output, text);
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() &&
      std::fflush(stdout) == 0) {
    return;
  }
  if (errno == EPIPE) throw OutputClosed();
  fail(Fault::io, "cannot write to standard output: {}", std::strerror(errno));
}

void print_line(std::string_view text) {
  print(fmt::format("{}\n", text));
}

void print_aside(std::string_view text) {
  if (text.empty()) return;
  erase_bar();
  static const bool faint = can_draw() && !environment("NO_COLOR");
  const std::string bytes = fit_for(StandardStream::error, text);
  write_error(faint ? fmt::format("\x1b[2m{}\x1b[0m", bytes) : bytes);
}

void note(std::string_view message) {
  erase_bar();
  write_error(fit_for(StandardStream::error, fmt::format("quern: {}\n", message)));
}

Progress progress_bar() {
  return bar(false);
}

Progress download_bar() {
  if (can_draw()) return bar(true);
  return [last = std::string()](std::string_view what, int64_t, int64_t total) mutable {
    if (total == 0 || what == last) return;
    last = what;
    note(fmt::format("{} ({})", what, format_bytes(total)));
  };
}

}  // namespace quern::cli
