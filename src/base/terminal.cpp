#include "base/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace quern {
namespace {

std::atomic<bool> interrupted = false;

void on_interrupt(int) {
  if (!interrupted.exchange(true)) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace

bool is_terminal(StandardStream stream) {
  return ::isatty(static_cast<int>(stream)) != 0;
}

int terminal_width() {
  constexpr int kUsual = 80;
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsual;
}

bool input_arrives(std::chrono::milliseconds patience) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, static_cast<int>(patience.count())) > 0 &&
         (input.revents & POLLNVAL) == 0;
}

void survive_closed_pipes() {
  std::signal(SIGPIPE, SIG_IGN);
}

InterruptTrap::InterruptTrap() {
  interrupted = false;
  previous_ = std::signal(SIGINT, on_interrupt);
  if (previous_ == SIG_IGN) std::signal(SIGINT, SIG_IGN);  // a job in the background
}

InterruptTrap::~InterruptTrap() {
  std::signal(SIGINT, previous_);
}

bool InterruptTrap::take() {
  return interrupted.exchange(false);
}

void exit_interrupted() {
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
  std::_Exit(128 + SIGINT);  // the first process of a container is deaf to the signal
}

}  // namespace quern
