#pragma once

#include "backends/cuda/kernels/primitives.cuh"

namespace quern::cuda {

/// The barriers of a ring of shared-memory stages, which one warp fills and the others drain.
class StageBarriers {
 public:
  static constexpr int kMostStages = 8;

  /// A place in the ring. Each side keeps its own.
  struct Cursor {
    int stage = 0;
    int phase = 0;

    QUERN_DEVICE void advance(int stages) {
      if (++stage < stages) return;
      stage = 0;
      phase ^= 1;
    }
  };

  /// Called by the whole block. A stage is free after this many releases.
  QUERN_DEVICE void initialize(int releases) {
    if (threadIdx.x < kMostStages) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(filled(threadIdx.x)));
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(drained(threadIdx.x)), "r"(releases));
#if __CUDA_ARCH__ == 900
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }
    __syncthreads();
  }

  /// Waits until what was in a stage one lap ago has been released.
  QUERN_DEVICE void await_free(const Cursor& at) { wait(drained(at.stage), at.phase ^ 1); }
  /// Waits until what is in a stage now has been released.
  QUERN_DEVICE void await_drained(const Cursor& at) { wait(drained(at.stage), at.phase); }
  QUERN_DEVICE void await_filled(const Cursor& at) { wait(filled(at.stage), at.phase); }

  /// Once for each thread, which compute-sanitizer needs to see that its own accesses are over.
  QUERN_DEVICE void release(int stage) { arrive(drained(stage)); }
  /// Once for each warp, which spares shared memory while wgmma needs all of it.
  QUERN_DEVICE void release_as_warp(int stage) {
    __syncwarp();
    if (lane_index() == 0) release(stage);
  }

  /// The same for a cluster of two blocks, which each fill a part of the other's stages.
  QUERN_DEVICE void release_to_pair(int stage) {
    __syncwarp();
    if (lane_index() >= 2) return;
    asm volatile(
        "{ .reg .b32 theirs; mapa.shared::cluster.u32 theirs, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [theirs]; }" ::"r"(drained(stage)),
        "r"(lane_index())
        : "memory");
  }

  /// Has a warp start filling a free stage with bytes that will not be read again soon.
  QUERN_DEVICE void fill(int stage, uint32_t shared, const uint8_t* global, int bytes) {
    __syncwarp();
#if __CUDA_ARCH__ == 900
    if (lane_index() != 0) return;
    asm volatile(
        "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1], %2, [%3], policy; }" ::"r"(shared),
        "l"(global), "r"(bytes), "r"(expect(stage, bytes))
        : "memory");
#else
#pragma unroll 8
    for (int offset = lane_index() * 16; offset < bytes; offset += kWarp * 16)
      copy_async(shared + offset, global + offset);
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(filled(stage)) : "memory");
    __syncwarp();
    if (lane_index() == 0) arrive(filled(stage));
#endif
  }

  /// On sm_90: announces the bytes that the copy engine will bring to a free stage, and gives
  /// the barrier that it should count them on.
  QUERN_DEVICE uint32_t expect(int stage, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled(stage)),
                 "r"(bytes)
                 : "memory");
    return filled(stage);
  }

 private:
  QUERN_DEVICE uint32_t filled(int stage) const { return shared_address(&filled_[stage]); }
  QUERN_DEVICE uint32_t drained(int stage) const { return shared_address(&drained_[stage]); }

  QUERN_DEVICE static void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
  }

  QUERN_DEVICE static void wait(uint32_t barrier, int phase) {
    asm volatile(
        "{ .reg .pred done; again:"
#if __CUDA_ARCH__ == 900
        "mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
#else
        "mbarrier.test_wait.parity.shared.b64 done, [%0], %1; @!done nanosleep.u32 20;"
#endif
        "@!done bra again; }" ::"r"(barrier),
        "r"(phase)
        : "memory");
  }

  uint64_t filled_[kMostStages];
  uint64_t drained_[kMostStages];
};

}  // namespace quern::cuda
