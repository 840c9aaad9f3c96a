// Thin names for the instructions that only sm_90a has. Files that include this are compiled for
// that architecture alone.
#pragma once

#include "backends/cuda/kernels/stages.cuh"
#include "backends/cuda/kernels/tensor_map.h"

namespace quern::cuda {

constexpr int kWarpgroup = 4 * kWarp;
/// Swizzled tiles start at a multiple of this: eight rows of 128 bytes.
constexpr int kSwizzleBytes = 1024;

/// Starts copying the box at `row` and `byte`; `barrier` comes from StageBarriers::expect.
QUERN_DEVICE void copy_box(uint32_t shared, const CUtensorMap& map, int row, int byte,
                           uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3}], [%4];" ::"r"(shared),
      "l"(&map), "r"(byte / TensorBox::kWordBytes), "r"(row), "r"(barrier)
      : "memory");
}

/// For a map with planes. With `both`, the box goes to that place in both blocks of the cluster.
QUERN_DEVICE void copy_box(uint32_t shared, const CUtensorMap& map, int plane, int row, int byte,
                           uint32_t barrier, bool both) {
  asm volatile(
      "{ .reg .pred p; .reg .b16 pair; setp.ne.b32 p, %6, 0; mov.b16 pair, 3;"
      "@p cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], pair;"
      "@!p cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5]; }" ::"r"(shared),
      "l"(&map), "r"(byte / TensorBox::kWordBytes), "r"(row), "r"(plane), "r"(barrier),
      "r"(int{both})
      : "memory");
}

/// Every thread of the cluster calls this.
QUERN_DEVICE void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// Brings a box as far as L2.
QUERN_DEVICE void prefetch_box(const CUtensorMap& map, int row, int byte) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
               "r"(byte / TensorBox::kWordBytes), "r"(row));
}

QUERN_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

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

/// The same tile from `bytes` further on. The sum never carries into the upper half.
QUERN_DEVICE uint64_t advanced(uint64_t descriptor, int bytes) {
  return descriptor >> 32 << 32 | static_cast<uint32_t>(descriptor + bytes / 16);
}

/// For a transposed tile of more than 64 columns: how far each 64 lie from the last.
QUERN_DEVICE uint64_t with_boxes_apart(uint64_t descriptor, int bytes) {
  return descriptor + (static_cast<uint64_t>(bytes - kSwizzleBytes) / 16 << 16);
}

/// Lets the tensor cores and the copy engine see this thread's stores to shared memory.
QUERN_DEVICE void publish_to_async_units() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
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
#define QUERN_4_BLOCKS(i) \
  QUERN_SUMS(i), QUERN_SUMS((i) + 1), QUERN_SUMS((i) + 2), QUERN_SUMS((i) + 3)
#define QUERN_16_BLOCKS(i) \
  QUERN_4_BLOCKS(i), QUERN_4_BLOCKS((i) + 4), QUERN_4_BLOCKS((i) + 8), QUERN_4_BLOCKS((i) + 12)
#define QUERN_64_SUMS                                                                \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define QUERN_120_SUMS                                                                         \
  QUERN_64_SUMS                                                                                \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, "              \
  "%79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, " \
  "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "    \
  "%112, %113, %114, %115, %116, %117, %118, %119"
#define QUERN_128_SUMS QUERN_120_SUMS ", %120, %121, %122, %123, %124, %125, %126, %127"

// sums[64 x 8 blocks] += a[64 x 16] b, with each warp's 16 rows laid out as for `mma`. The rows of
// b's tile are the result's columns, or if `Transposed` the 16 terms of the sum.
template <bool Transposed = false>
QUERN_DEVICE void wgmma(float (&sums)[2][4], const uint32_t (&a)[4], uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, 1, 1, 1, %13;"
      : QUERN_SUMS(0), QUERN_SUMS(1)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{Transposed}));
}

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
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" QUERN_64_SUMS
      "}, {%64, %65, %66, %67}, %68, p, 1, 1, %70; }"
      : QUERN_16_BLOCKS(0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}),
        "n"(int{Transposed}));
}

QUERN_DEVICE void wgmma(float (&sums)[32][4], const uint32_t (&a)[4], uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" QUERN_128_SUMS
               "}, {%128, %129, %130, %131}, %132, 1, 1, 1, 0;"
               : QUERN_16_BLOCKS(0), QUERN_16_BLOCKS(16)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// With `a` in shared memory too. A step is 32 bytes of each row, so 32 columns of e4m3.
#define QUERN_SHARED_WGMMA(columns, list, a_and_b, flag, ...)                              \
  template <bool Fp8 = false>                                                              \
  QUERN_DEVICE void wgmma(float (&sums)[(columns) / 8][4], uint64_t a, uint64_t b,         \
                          bool accumulate) {                                               \
    if constexpr (Fp8) {                                                                   \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag                                  \
                   ", 0;"                                                                  \
                   "wgmma.mma_async.sync.aligned.m64n" #columns "k32.f32.e4m3.e4m3 {" list \
                   "}, " a_and_b ", p, 1, 1; }"                                            \
                   : __VA_ARGS__                                                           \
                   : "l"(a), "l"(b), "r"(int{accumulate}));                                \
    } else {                                                                               \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag                                  \
                   ", 0;"                                                                  \
                   "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.bf16.bf16 {" list \
                   "}, " a_and_b ", p, 1, 1, 0, 0; }"                                      \
                   : __VA_ARGS__                                                           \
                   : "l"(a), "l"(b), "r"(int{accumulate}));                                \
    }                                                                                      \
  }
// NOLINTBEGIN(bugprone-branch-clone): the check does not compare the text of assembly
QUERN_SHARED_WGMMA(128, QUERN_64_SUMS, "%64, %65", "%66", QUERN_16_BLOCKS(0))
QUERN_SHARED_WGMMA(240, QUERN_120_SUMS, "%120, %121", "%122", QUERN_16_BLOCKS(0),
                   QUERN_4_BLOCKS(16), QUERN_4_BLOCKS(20), QUERN_4_BLOCKS(24), QUERN_SUMS(28),
                   QUERN_SUMS(29))
QUERN_SHARED_WGMMA(256, QUERN_128_SUMS, "%128, %129", "%130", QUERN_16_BLOCKS(0),
                   QUERN_16_BLOCKS(16))
// NOLINTEND(bugprone-branch-clone)

#undef QUERN_SHARED_WGMMA
#undef QUERN_128_SUMS
#undef QUERN_120_SUMS
#undef QUERN_16_BLOCKS
#undef QUERN_4_BLOCKS
#undef QUERN_64_SUMS
#undef QUERN_SUMS

}  // namespace quern::cuda
