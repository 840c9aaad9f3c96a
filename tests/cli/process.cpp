#include "cli/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <stdexcept>
#include <thread>
#include <utility>

#include "support/files.h"

namespace quern::testing {
namespace {

constexpr int kPatienceMs = 120'000;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

void impose(const Caps& caps) {
  const auto cap = [](auto resource, int64_t most) {
    const rlimit limit{static_cast<rlim_t>(most), static_cast<rlim_t>(most)};
    if (most > 0 && ::setrlimit(resource, &limit) != 0) ::_exit(126);
  };
  cap(RLIMIT_CPU, int64_t{caps.processor_seconds} * (kSanitized ? 20 : 1));
  cap(RLIMIT_DATA, kSanitized ? 0 : caps.memory_bytes);
  cap(RLIMIT_FSIZE, caps.file_bytes);
  std::signal(SIGXFSZ, SIG_IGN);
}

[[noreturn]] void become_quern(Words arguments, Words environment, const Caps& caps) {
  impose(caps);
  for (std::string& setting : environment) ::putenv(setting.data());
  std::signal(SIGINT, SIG_DFL);  // a test runner in the background ignores it
  arguments.insert(arguments.begin(), QUERN_PROGRAM);
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  ::execv(argv[0], argv.data());
  ::_exit(127);
}

int wait_for(pid_t child, rusage* usage = nullptr) {
  int status = 0;
  ::wait4(child, &status, 0, usage);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

Result run_quern(const Words& arguments, const Launch& launch) {
  const TemporaryFolder folder;
  const auto in = folder.write("in", launch.input);
  const auto out = folder.write("out", "");
  const auto err = folder.write("err", "");
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(::open(in.c_str(), O_RDONLY), STDIN_FILENO);
    ::dup2(::open(out.c_str(), O_WRONLY), STDOUT_FILENO);
    ::dup2(::open(err.c_str(), O_WRONLY), STDERR_FILENO);
    if (std::array<int, 2> ends{}; launch.output_closed && ::pipe(ends.data()) == 0) {
      ::close(ends[0]);
      ::dup2(ends[1], STDOUT_FILENO);
    }
    become_quern(arguments, launch.environment, launch.caps);
  }
  rusage usage{};
  const int code = wait_for(child, &usage);
  return {code, read_file(out), read_file(err), usage.ru_maxrss * 1024};
}

Terminal::Terminal(const Words& arguments, const Caps& caps)
    : master_(::posix_openpt(O_RDWR | O_NOCTTY)) {
  if (master_ < 0 || ::grantpt(master_) != 0 || ::unlockpt(master_) != 0) {
    throw std::runtime_error("cannot open a pseudo-terminal");
  }
  // Opened here so that the terminal never looks hung up before the child has it.
  const int device = ::open(::ptsname(master_), O_RDWR | O_NOCTTY);
  child_ = ::fork();
  if (child_ == 0) {
    ::setsid();
    ::ioctl(device, TIOCSCTTY, 0);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(device, stream);
    ::close(master_);
    become_quern(arguments, {"TERM=xterm", "NO_COLOR=1", "LC_ALL=C", "EDITRC=/dev/null"}, caps);
  }
  ::close(device);
}

Terminal::~Terminal() {
  if (child_ > 0) {
    ::kill(child_, SIGKILL);
    wait_for(child_);
  }
  ::close(master_);
}

void Terminal::type(std::string_view keys) const {
  if (::write(master_, keys.data(), keys.size()) != std::ssize(keys)) {
    throw std::runtime_error("cannot type on the terminal");
  }
}

void Terminal::signal(int number) const {
  ::kill(child_, number);
}

double Terminal::processor_seconds() const {
  clockid_t clock = 0;
  timespec used{};
  if (::clock_getcpuclockid(child_, &clock) != 0 || ::clock_gettime(clock, &used) != 0) {
    throw std::runtime_error("cannot read the program's clock");
  }
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

std::string Terminal::read_until(std::string_view text) {
  while (unread_.find(text) == std::string::npos) {
    if (!read_more()) throw std::runtime_error("no '" + std::string(text) + "' after: " + unread_);
  }
  const size_t end = unread_.find(text) + text.size();
  return std::exchange(unread_, unread_.substr(end)).substr(0, end);
}

std::string Terminal::await_prompt(std::string_view prompt) {
  std::string shown = read_until(prompt);
  // The editor draws its prompt a moment before it blocks on the keyboard.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  return shown;
}

int Terminal::finish() {
  while (read_more()) {
  }
  return wait_for(std::exchange(child_, -1));
}

bool Terminal::read_more() {
  pollfd waiting{.fd = master_, .events = POLLIN};
  if (::poll(&waiting, 1, kPatienceMs) == 0) throw std::runtime_error("stuck after: " + unread_);
  std::array<char, 4096> block{};
  const ssize_t count = ::read(master_, block.data(), block.size());
  if (count > 0) unread_.append(block.data(), count);
  return count > 0;
}

}  // namespace quern::testing
