#include "base/resident_memory.h"

#include <unistd.h>

#include <fstream>

namespace quern {

int64_t resident_host_memory() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * ::sysconf(_SC_PAGESIZE);
}

}  // namespace quern
