// Owners of the CUDA runtime's objects.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#include "backends/cuda/kernels/launch.h"
#include "backends/gpu/carver.h"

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
enum class Priority : uint8_t { usual, high };
Stream create_stream(Priority priority = Priority::usual);
Event create_event(unsigned flags);

/// Captures what `enqueue` puts into `stream` as a graph that can be replayed.
Recording record(cudaStream_t stream, const std::function<void()>& enqueue);

/// Starts a copy in either direction.
void copy_bytes(cudaStream_t stream, void* to, const void* from, int64_t bytes);
void finish(cudaStream_t stream);

}  // namespace quern::cuda
