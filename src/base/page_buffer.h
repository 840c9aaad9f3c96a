#pragma once

#include <cstdint>
#include <memory>

namespace quern {

/// Zeroed memory straight from the system, in huge pages where it grants them. A page is resident
/// only once it has been touched.
class PageBuffer {
 public:
  PageBuffer() = default;
  explicit PageBuffer(int64_t bytes);

  /// Makes it resident, and keeps it from being paged out.
  void lock() const;

  template <typename T = uint8_t>
  T* data() const {
    return static_cast<T*>(pages_.get());
  }

 private:
  struct Unmap {
    void operator()(void* pages) const;
    size_t bytes;
  };

  std::unique_ptr<void, Unmap> pages_;
};

}  // namespace quern
