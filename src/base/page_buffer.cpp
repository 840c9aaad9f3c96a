#include "base/page_buffer.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/system.h"

namespace quern {

PageBuffer::PageBuffer(int64_t bytes) {
  if (bytes == 0) return;
  const auto size = static_cast<size_t>(bytes);
  void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    fail(Fault::out_of_memory, "cannot allocate {} of host memory", format_bytes(bytes));
  }
#ifdef __linux__
  ::madvise(pages, size, MADV_HUGEPAGE);
#endif
  pages_ = {pages, Unmap{size}};
}

void PageBuffer::lock() const {
  if (!pages_ || ::mlock(pages_.get(), pages_.get_deleter().bytes) == 0) return;
  fail(Fault::out_of_memory, "cannot lock {} of weights in memory: raise `ulimit -l`",
       format_bytes(static_cast<int64_t>(pages_.get_deleter().bytes)));
}

void PageBuffer::Unmap::operator()(void* pages) const {
  ::munmap(pages, bytes);
}

}  // namespace quern
