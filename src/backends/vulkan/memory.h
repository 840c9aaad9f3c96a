// Device memory. Its addresses are typed as pointers, which only shaders may follow.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

struct VmaAllocation_T;
struct VkBuffer_T;

namespace quern::vulkan {

class Context;

class Buffer {
 public:
  /// The host can address all but `device`, and never has to flush.
  enum class Kind : uint8_t {
    device,
    upload,    // in the host's memory, which only writes it
    download,  // in the host's memory, which may read it too
    window,    // small, in the device's memory if the host can write there
  };

  Buffer(Context& context, int64_t bytes, Kind kind);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  /// Aligned to 256 bytes.
  uint8_t* address() const { return address_; }
  uint8_t* host() const { return host_; }
  int64_t bytes() const { return bytes_; }
  VkBuffer_T* handle() const { return handle_; }

 private:
  Context& context_;
  VkBuffer_T* handle_ = nullptr;
  VmaAllocation_T* allocation_ = nullptr;
  uint8_t* address_ = nullptr;
  uint8_t* host_ = nullptr;
  int64_t bytes_;
};

/// Hands out device memory from as few pieces as the device's limit on an allocation allows. It is
/// used twice with the same requests: first to measure, giving addresses that lead nowhere, and
/// again after `allocate`.
class Heap {
 public:
  explicit Heap(int64_t largest_piece) : largest_piece_(largest_piece) {}

  /// Never null, and aligned to 256 bytes.
  template <typename T = uint8_t>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(take_bytes(count * int64_t{sizeof(T)}));
  }
  int64_t bytes() const;

  /// Allocates what has been taken, and starts again from the beginning.
  void allocate(Context& context);
  const std::vector<std::unique_ptr<Buffer>>& pieces() const { return pieces_; }

 private:
  uint8_t* take_bytes(int64_t bytes);

  int64_t largest_piece_;
  std::vector<int64_t> used_;  // of each piece so far
  std::vector<std::unique_ptr<Buffer>> pieces_;
};

}  // namespace quern::vulkan
