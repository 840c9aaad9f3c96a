#include "backends/cuda/resources.h"

#include "base/error.h"
#include "base/system.h"

namespace quern::cuda {

DeviceMemory allocate_device(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes),
        fmt::format("allocate {} on the GPU", format_bytes(bytes)).c_str());
  return DeviceMemory(static_cast<uint8_t*>(memory));
}

PinnedMemory allocate_pinned(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "allocate pinned memory");
  return PinnedMemory(static_cast<uint8_t*>(memory));
}

Stream create_stream(Priority priority) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Priority::high ? -1 : 0),
        "create a stream");
  return Stream(stream);
}

Event create_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Event(event);
}

Recording record(cudaStream_t stream, const std::function<void()>& enqueue) {
  const auto end_capture = [&] {
    cudaGraph_t graph = nullptr;
    cudaStreamEndCapture(stream, &graph);
    return Owned<cudaGraph_t, cudaGraphDestroy>(graph);
  };
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "record a step");
  try {
    enqueue();
  } catch (...) {
    end_capture();
    throw;
  }
  cudaGraphExec_t replayable = nullptr;
  check(cudaGraphInstantiate(&replayable, end_capture().get()), "record a step");
  return Recording(replayable);
}

void copy_bytes(cudaStream_t stream, void* to, const void* from, int64_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy memory");
}

void finish(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "run a kernel");
}

}  // namespace quern::cuda
