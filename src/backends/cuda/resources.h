// Owners of the CUDA runtime's objects.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#include "backends/cuda/kernels/launch.h"
#include "base/numeric.h"

namespace quern::cuda {

template <auto Destroy>
struct Destroyer {
  template <typename T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};

template <typename Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using DeviceMemory = Owned<uint8_t*, cudaFree>;
using PinnedMemory = Owned<uint8_t*, cudaFreeHost>;  // the GPU can address it too
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Recording = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

DeviceMemory allocate_device(int64_t bytes);
PinnedMemory allocate_pinned(int64_t bytes);
Stream create_stream();
Event create_event(unsigned flags);

/// Captures what `enqueue` puts into `stream` as a graph that can be replayed.
Recording record(cudaStream_t stream, const std::function<void()>& enqueue);

/// Starts a copy in either direction.
void copy_bytes(cudaStream_t stream, void* to, const void* from, int64_t bytes);
void finish(cudaStream_t stream);

/// Hands out consecutive pieces of one allocation. Without a base it only measures, and the
/// pointers that it gives are not to be followed.
class Carver {
 public:
  explicit Carver(uint8_t* base = nullptr, int64_t alignment = 256)
      : base_(reinterpret_cast<uintptr_t>(base)), alignment_(alignment) {}

  template <typename T = uint8_t>
  T* take(int64_t count) {
    const int64_t offset = round_up(used_, alignment_);
    used_ = offset + count * int64_t{sizeof(T)};
    return at<T>(offset);
  }

  template <typename T = uint8_t>
  T* at(int64_t offset) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): arithmetic on a null pointer would be undefined
    return reinterpret_cast<T*>(base_ + offset);
  }

  int64_t used() const { return used_; }

 private:
  uintptr_t base_;
  int64_t alignment_;
  int64_t used_ = 0;
};

}  // namespace quern::cuda
