#include "base/writable_mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"

namespace quern {
namespace {

// MADV_POPULATE_WRITE, which older C libraries do not name. Linux before 5.14 and macOS reject it.
constexpr int kPopulateForWriting = 23;

}  // namespace

WritableMapping::WritableMapping(std::filesystem::path path, int64_t size)
    : path_(std::move(path)), size_(size) {
  const int descriptor = ::open(path_.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  void* mapping = MAP_FAILED;
  if (descriptor >= 0 && ::ftruncate(descriptor, size) == 0) {
    mapping = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  }
  const int cause = errno;
  if (descriptor >= 0) ::close(descriptor);
  if (mapping == MAP_FAILED) {
    fail(Fault::io, "cannot create {}: {}", path_.string(), std::generic_category().message(cause));
  }
  data_ = static_cast<uint8_t*>(mapping);
}

WritableMapping::~WritableMapping() {
  ::munmap(data_, size_);
}

void WritableMapping::fill(int64_t offset, int64_t size,
                           const std::function<void(std::span<uint8_t>)>& write) const {
  // One call is cheaper than a fault for each page, and reports a full disk without a signal.
  const int64_t before = offset % ::sysconf(_SC_PAGESIZE);
  if (::madvise(data_ + offset - before, size + before, kPopulateForWriting) != 0 &&
      errno == EFAULT) {
    fail(Fault::io, "cannot write {}: its file system is full", path_.string());
  }
  const std::span<uint8_t> part(data_ + offset, size);
  write(part);
  release_mapped_pages(part);
}

}  // namespace quern
