#include "base/input_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/system.h"

namespace quern {

InputFile::InputFile(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      descriptor_(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail_to_read();
  struct stat status{};
  if (::fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

InputFile::~InputFile() {
  ::close(descriptor_);
}

void InputFile::limit_to(int64_t bytes) {
  limit_ = bytes;
  check_limit();
}

size_t InputFile::read(std::span<char> bytes) {
  size_t filled = 0;
  while (filled < bytes.size() && !ended_) {
    if (cancelled_) fail(Fault::cancelled, "reading {} was cancelled", name_);
    if (!is_ready()) continue;
    const ssize_t count = ::read(descriptor_, &bytes[filled], bytes.size() - filled);
    if (count < 0 && errno != EINTR && errno != EAGAIN) fail_to_read();
    if (count > 0) filled += count;
    ended_ = count == 0;
  }
  given_ += static_cast<int64_t>(filled);
  check_limit();
  return filled;
}

void InputFile::check_limit() const {
  if (std::max(size_, given_) <= limit_) return;
  fail(Fault::bad_input, "{} holds more than {}, which is the most that quern reads as one text",
       name_, format_bytes(limit_));
}

bool InputFile::is_ready() const {
  constexpr int kPatienceMs = 50;
  pollfd input{.fd = descriptor_, .events = POLLIN};
  const int ready = ::poll(&input, 1, kPatienceMs);
  if (ready < 0 && errno != EINTR) fail_to_read();
  return ready > 0;
}

void InputFile::fail_to_read() const {
  fail(Fault::io, "cannot read {}: {}", name_, std::strerror(errno));
}

}  // namespace quern
