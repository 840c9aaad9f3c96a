#include "base/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <sstream>
#include <system_error>

#include "base/error.h"
#include "base/system.h"

#ifdef __APPLE__
extern char** environ;
#endif

namespace quern {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostErrorBytes = 1 << 16;

[[noreturn]] void fail_to(std::string_view action, int cause = errno) {
  fail(Fault::io, "cannot {}: {}", action, std::generic_category().message(cause));
}

#ifdef __linux__
bool open_pipe(std::array<int, 2>& ends) {
  return ::pipe2(ends.data(), O_CLOEXEC) == 0;
}

std::FILE* open_nameless_file() {
  return ::fdopen(::memfd_create("quern", MFD_CLOEXEC), "r+");
}
#else
bool open_pipe(std::array<int, 2>& ends) {
  if (::pipe(ends.data()) != 0) return false;
  for (const int end : ends) keep_from_subprocesses(end);
  return true;
}

std::FILE* open_nameless_file() {
  std::FILE* file = std::tmpfile();
  if (file != nullptr) keep_from_subprocesses(::fileno(file));
  return file;
}
#endif

// Starts a program with these as its standard input, output and error.
pid_t spawn(const fs::path& program, std::vector<std::string> arguments,
            const std::array<std::FILE*, 3>& streams) {
  arguments.insert(arguments.begin(), program.string());
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) ::posix_spawn_file_actions_adddup2(&actions, ::fileno(streams[i]), i);
  // In a group of its own it misses Ctrl-C, which would look like a failure of the program.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  pid_t id = -1;
  const int cause = ::posix_spawn(&id, argv[0], &actions, &attributes, argv.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) fail_to("start " + program.string(), cause);
  return id;
}

}  // namespace

std::optional<fs::path> find_program(const std::string& name) {
  std::istringstream folders(environment("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path path = fs::path(folder) / name;
    std::error_code ignored;
    if (path.is_absolute() && fs::is_regular_file(path, ignored) &&
        ::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return std::nullopt;
}

void keep_from_subprocesses(int descriptor) {
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

Subprocess::Subprocess(const fs::path& program, std::vector<std::string> arguments,
                       const Input& input)
    // A file in memory, since a second pipe could fill up while we wait on the first.
    : errors_(open(std::span<const uint8_t>())) {
  std::array<int, 2> ends{};
  if (!open_pipe(ends)) fail_to("make a pipe");
  output_.reset(::fdopen(ends[0], "r"));
  const File writing_end(::fdopen(ends[1], "w"));
  if (!output_ || !writing_end) fail_to("open a pipe");
  id_ = spawn(program, std::move(arguments), {open(input).get(), writing_end.get(), errors_.get()});
}

Subprocess::~Subprocess() {
  if (id_ < 0) return;
  ::kill(id_, SIGKILL);
  wait();
}

size_t Subprocess::read(void* bytes, size_t size) {
  size_t count = 0;
  do {
    std::clearerr(output_.get());
    count += std::fread(static_cast<char*>(bytes) + count, 1, size - count, output_.get());
  } while (std::ferror(output_.get()) != 0 && errno == EINTR);
  if (std::ferror(output_.get()) != 0) fail_to("read from another program");
  return count;
}

std::optional<std::string> Subprocess::read_line() {
  std::string line;
  for (char letter = 0; read(&letter, 1) == 1; line += letter) {
    if (letter == '\n') return line;
  }
  return line.empty() ? std::nullopt : std::optional(line);
}

Subprocess::Outcome Subprocess::finish() {
  std::string text(kMostErrorBytes, '\0');
  while (read(text.data(), text.size()) > 0) {
  }
  const bool succeeded = wait();
  const ssize_t size = ::pread(::fileno(errors_.get()), text.data(), text.size(), 0);
  return {succeeded, text.substr(0, size > 0 ? size : 0)};
}

Subprocess::File Subprocess::open(const Input& input) {
  if (const auto* path = std::get_if<fs::path>(&input)) {
    File file(std::fopen(path->c_str(), "re"));
    if (!file) fail_to("open " + path->string());
    return file;
  }
  const auto bytes = std::get<std::span<const uint8_t>>(input);
  File file(open_nameless_file());
  if (!file || (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file.get()) != 1) ||
      std::fseek(file.get(), 0, SEEK_SET) != 0) {
    fail_to("make a file in memory");
  }
  return file;
}

bool Subprocess::wait() {
  int status = 0;
  while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = -1;
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace quern
