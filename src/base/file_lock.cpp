#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace quern {

FileLock::FileLock(const std::filesystem::path& path) {
  std::error_code reported_by_open;
  std::filesystem::create_directories(path.parent_path(), reported_by_open);
  descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  if (descriptor_ < 0) fail(Fault::io, "cannot create {}: {}", path.string(), std::strerror(errno));
}

FileLock::~FileLock() {
  ::close(descriptor_);
}

bool FileLock::try_lock() {
  // Any other error means a file system without locks, where waiting would never end.
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || (errno != EWOULDBLOCK && errno != EINTR);
}

void publish_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  const int descriptor = ::open(from.c_str(), O_RDONLY | O_CLOEXEC);
  const bool published =
      descriptor >= 0 && ::fsync(descriptor) == 0 && ::rename(from.c_str(), to.c_str()) == 0;
  const int error = errno;
  if (descriptor >= 0) ::close(descriptor);
  if (!published) fail(Fault::io, "cannot write {}: {}", to.string(), std::strerror(error));
}

}  // namespace quern
