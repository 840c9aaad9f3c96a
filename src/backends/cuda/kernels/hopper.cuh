// Thin names for the instructions that only sm_90a has. Files that include this are compiled for
// that architecture alone.
#pragma once

#include "backends/cuda/kernels/primitives.cuh"
#include "backends/cuda/kernels/tensor_map.h"

namespace quern::cuda {

constexpr int kWarpgroup = 4 * kWarp;
/// Swizzled tiles start at a multiple of this: eight rows of 128 bytes.
constexpr int kSwizzleBytes = 1024;

/// The barriers of a ring of shared-memory stages that the copy engine fills and warps drain.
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

  /// Called by the whole block.
  QUERN_DEVICE void initialize(int consumer_warps) {
    if (threadIdx.x < kMostStages) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&full_[threadIdx.x])));
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&empty_[threadIdx.x])),
          "r"(consumer_warps));
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
  }

  /// Waits until a stage is free, and announces the bytes that `copy` will bring to it.
  QUERN_DEVICE void acquire(const Cursor& at, int bytes) {
    wait(empty_[at.stage], at.phase ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                     shared_address(&full_[at.stage])),
                 "r"(bytes)
                 : "memory");
  }

  QUERN_DEVICE void copy(const Cursor& at, uint32_t shared, const CUtensorMap& map, int row,
                         int byte) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
        "{%2, %3}], [%4];" ::"r"(shared),
        "l"(&map), "r"(byte / TensorBox::kWordBytes), "r"(row),
        "r"(shared_address(&full_[at.stage]))
        : "memory");
  }

  QUERN_DEVICE void await(const Cursor& at) { wait(full_[at.stage], at.phase); }

  /// Called by each consumer warp.
  QUERN_DEVICE void release(int stage) {
    if (lane_index() == 0)
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&empty_[stage]))
                   : "memory");
  }

 private:
  QUERN_DEVICE static void wait(uint64_t& barrier, int phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
        "bra again; }" ::"r"(shared_address(&barrier)),
        "r"(phase)
        : "memory");
  }

  uint64_t full_[kMostStages];
  uint64_t empty_[kMostStages];
};

template <int Registers>
QUERN_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
QUERN_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// Describes a swizzled tile with rows of 128 bytes, from `shared` on, to wgmma.
QUERN_DEVICE uint64_t tile_descriptor(uint32_t shared) {
  constexpr uint64_t kStride = kSwizzleBytes / 16;
  return uint64_t{1} << 62 | kStride << 32 | kStride << 16 | shared / 16;
}

QUERN_DEVICE void wgmma_begin() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
QUERN_DEVICE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int Pending>
QUERN_DEVICE void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of registers across the asynchronous instructions around it.
template <int Blocks>
QUERN_DEVICE void pin(float (&registers)[Blocks][4]) {
#pragma unroll
  for (int i = 0; i < Blocks * 4; ++i) asm volatile("" : "+f"(registers[i / 4][i % 4])::"memory");
}
template <int Blocks>
QUERN_DEVICE void pin(uint32_t (&registers)[Blocks][4]) {
#pragma unroll
  for (int i = 0; i < Blocks * 4; ++i) asm volatile("" : "+r"(registers[i / 4][i % 4])::"memory");
}

#define QUERN_SUMS(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])

// sums[64 x 8 blocks] += a[64 x 16] b, with each warp's 16 rows laid out as for `mma`. The rows of
// b's tile are the result's columns, or if `Transposed` the 16 terms of the sum.
template <bool Transposed = false>
QUERN_DEVICE void wgmma(float (&sums)[8][4], const uint32_t (&a)[4], uint64_t b,
                        bool accumulate = true) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %37, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"
      "{%32, %33, %34, %35}, %36, p, 1, 1, %38; }"
      : QUERN_SUMS(0), QUERN_SUMS(1), QUERN_SUMS(2), QUERN_SUMS(3), QUERN_SUMS(4), QUERN_SUMS(5),
        QUERN_SUMS(6), QUERN_SUMS(7)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}),
        "n"(int{Transposed}));
}

template <bool Transposed = false>
QUERN_DEVICE void wgmma(float (&sums)[16][4], const uint32_t (&a)[4], uint64_t b,
                        bool accumulate = true) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %69, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63},"
      "{%64, %65, %66, %67}, %68, p, 1, 1, %70; }"
      : QUERN_SUMS(0), QUERN_SUMS(1), QUERN_SUMS(2), QUERN_SUMS(3), QUERN_SUMS(4), QUERN_SUMS(5),
        QUERN_SUMS(6), QUERN_SUMS(7), QUERN_SUMS(8), QUERN_SUMS(9), QUERN_SUMS(10), QUERN_SUMS(11),
        QUERN_SUMS(12), QUERN_SUMS(13), QUERN_SUMS(14), QUERN_SUMS(15)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}),
        "n"(int{Transposed}));
}

#undef QUERN_SUMS

}  // namespace quern::cuda
