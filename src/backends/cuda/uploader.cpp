#include "backends/cuda/uploader.h"

#include <algorithm>
#include <mutex>

#include "base/threads.h"

namespace quern::cuda {
namespace {

constexpr int kMostThreads = 16;

int64_t bytes_of(std::span<const Chunk> chunks) {
  int64_t total = 0;
  for (const Chunk& chunk : chunks) total += chunk.bytes();
  return total;
}

}  // namespace

Uploader::Uploader(const Device& device, int threads, std::span<const Chunk> chunks)
    : device_(device) {
  for (const Chunk& chunk : chunks)
    stage_bytes_ = std::max(stage_bytes_, round_up<int64_t>(chunk.bytes(), 256));
  const int64_t count = std::clamp<int64_t>(bytes_of(chunks) / Chunk::kUsualBytes, 1,
                                            std::min(threads, kMostThreads));
  host_ = allocate_pinned(count * stage_bytes_);
  staging_ = allocate_device(count * stage_bytes_);
  // A step may be running meanwhile, and its kernels would keep these waiting.
  while (std::ssize(streams_) < count) streams_.push_back(create_stream(Priority::high));
}

void Uploader::send(std::span<const Chunk> chunks, const Progress& progress) const {
  const int64_t total = bytes_of(chunks);
  std::mutex reporting;
  int64_t done = 0;
  parallel_for(static_cast<int>(streams_.size()), std::ssize(chunks),
               [&](int64_t index, int thread) {
                 send(chunks[index], thread);
                 const std::scoped_lock lock(reporting);
                 if (progress) progress("loading weights", done += chunks[index].bytes(), total);
               });
}

void Uploader::for_each(int64_t count,
                        const std::function<void(int64_t, cudaStream_t)>& work) const {
  parallel_for(static_cast<int>(streams_.size()), count,
               [&](int64_t index, int thread) { work(index, streams_[thread].get()); });
}

void Uploader::send(const Chunk& chunk, int thread) const {
  uint8_t* host = host_.get() + thread * stage_bytes_;
  uint8_t* staging = staging_.get() + thread * stage_bytes_;
  const Launch launch{device_, streams_[thread].get()};
  RepackParams params = chunk.repack;
  const int64_t sources = std::ssize(chunk.sources);
  for (int64_t i = 0; i < params.rows; ++i) {
    const int64_t row = chunk.first_row + i;
    copy_row(*chunk.sources[row % sources], chunk.expert, row / sources,
             host + i * params.row_size.total());
  }
  copy_bytes(launch.stream, staging, host, chunk.bytes());
  params.source = staging;
  (params.target.format.codes == Codes::e4m3 ? repack_fp8 : repack)(launch, params);
  finish(launch.stream);
}

}  // namespace quern::cuda
