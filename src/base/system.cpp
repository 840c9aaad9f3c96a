#include "base/system.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "base/error.h"

namespace quern {
namespace {

// The number after `key` in a kernel status file, or its first number when `key` is empty.
std::optional<int64_t> read_number(const char* path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int64_t available_host_memory() {
  int64_t available = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  if (const auto kib = read_number("/proc/meminfo", "MemAvailable:")) available = *kib * 1024;
  if (const auto limit = read_number("/sys/fs/cgroup/memory.max")) {
    available =
        std::min(available, *limit - read_number("/sys/fs/cgroup/memory.stat", "anon").value_or(0));
  }
  return std::min(available,
                  read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes").value_or(available));
}

int64_t peak_host_memory() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return int64_t{usage.ru_maxrss} * 1024;
#endif
}

std::filesystem::path binary_folder() {
#ifdef __APPLE__
  Dl_info own{};
  ::dladdr(reinterpret_cast<const void*>(&binary_folder), &own);
  return std::filesystem::canonical(own.dli_fname).parent_path();
#else
  // The loader knows a program only by the name it was started with, so ask the kernel instead.
  const auto address = reinterpret_cast<uintptr_t>(&binary_folder);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    size_t dash = 0;
    const uintptr_t first = std::stoull(line, &dash, 16);
    const uintptr_t last = std::stoull(line.substr(dash + 1), nullptr, 16);
    const size_t path = line.find('/');
    if (first <= address && address < last && path != std::string::npos) {
      return std::filesystem::path(line.substr(path)).parent_path();
    }
  }
  fail(Fault::io, "cannot tell where quern is installed: /proc is not mounted");
#endif
}

void* load_symbol(const std::filesystem::path& library, const char* symbol) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = handle == nullptr ? nullptr : ::dlsym(handle, symbol);
  if (address == nullptr) fail(Fault::unsupported, "{}", ::dlerror());
  return address;
}

std::string format_bytes(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.1f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  if (size >= 1e3) return fmt::format("{:.1f} kB", size / 1e3);
  return fmt::format("{} B", bytes);
}

}  // namespace quern
