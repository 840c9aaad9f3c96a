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

// Unlike std::signal, this does not restart the call that the signal interrupts.
auto set_interrupt_handler(void (*handler)(int)) {
  struct sigaction action = {};
  struct sigaction previous = {};
  action.sa_handler = handler;
  ::sigaction(SIGINT, &action, &previous);
  return previous.sa_handler;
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
  previous_ = set_interrupt_handler(on_interrupt);
}

InterruptTrap::~InterruptTrap() {
  set_interrupt_handler(previous_);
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
