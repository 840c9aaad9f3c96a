#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

namespace quern {

/// A new file of a fixed size, at first all zeros, that many threads can fill at once. Plain writes
/// to one file would queue on its lock.
class WritableMapping {
 public:
  /// Replaces any file at `path`. `size` must not be 0.
  WritableMapping(std::filesystem::path path, int64_t size);
  ~WritableMapping();
  WritableMapping(const WritableMapping&) = delete;
  WritableMapping& operator=(const WritableMapping&) = delete;

  /// Lends part of the file to `write`. It does not stay in this process's resident memory.
  void fill(int64_t offset, int64_t size,
            const std::function<void(std::span<uint8_t>)>& write) const;

 private:
  std::filesystem::path path_;
  uint8_t* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace quern
