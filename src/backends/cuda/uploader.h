// Brings weights from their files to the GPU, which repacks them.
#pragma once

#include <span>
#include <vector>

#include "backends/cuda/kernels/matrix.h"
#include "backends/cuda/resources.h"
#include "base/progress.h"
#include "base/weight.h"

namespace quern::cuda {

/// Whole tiles of one expert, small enough to pass through a staging buffer.
struct Chunk {
  static constexpr int64_t kUsualBytes = 4 << 20;

  std::vector<const Weight*> sources;  // two when their rows alternate
  int expert = 0;
  int64_t first_row = 0;
  RepackParams repack;

  int64_t bytes() const { return repack.rows * repack.row_size.total(); }
};

/// Each thread has a way to the GPU. While one waits for the bus, the others gather rows.
class Uploader {
 public:
  /// Makes room for any of `chunks`.
  Uploader(const Device& device, int threads, std::span<const Chunk> chunks);

  /// Returns when all are in place.
  void send(std::span<const Chunk> chunks, const Progress& progress = {}) const;
  /// Calls `work` for each index below `count`, with the stream of the thread that it is on.
  void for_each(int64_t count, const std::function<void(int64_t, cudaStream_t)>& work) const;

 private:
  void send(const Chunk& chunk, int thread) const;

  Device device_;
  int64_t stage_bytes_ = 1;  // for each thread
  std::vector<Stream> streams_;
  PinnedMemory host_;
  DeviceMemory staging_;
};

}  // namespace quern::cuda
