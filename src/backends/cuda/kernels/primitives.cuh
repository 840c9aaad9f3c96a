// Thin names for the instructions that every GPU from sm_80 up has.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "backends/cuda/kernels/launch.h"
#include "base/numeric.h"
#include "graph/ops.h"

#define QUERN_DEVICE __device__ __forceinline__

namespace quern::cuda {

using Bf16 = __nv_bfloat16;

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kLog2E = 1.44269504F;

QUERN_DEVICE int lane_index() {
  return threadIdx.x % kWarp;
}

// The whole warp must call this: the shuffle tells the compiler that the result is uniform.
QUERN_DEVICE int warp_index() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
}

// In a tensor-core fragment, each four lanes share a row, and a lane holds two adjacent columns.
QUERN_DEVICE int fragment_row() {
  return lane_index() / 4;
}
QUERN_DEVICE int fragment_pair() {
  return lane_index() % 4;
}

/// Every thread calls this before it writes to global memory or reads what the kernel before wrote.
/// Until then it may read weights, the step's input and the results of earlier kernels, which are
/// complete.
QUERN_DEVICE void await_previous_kernel(uint64_t* stamp) {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (stamp != nullptr && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    *stamp = nanoseconds;
  }
}

/// The next kernel starts once each block has called this or ended. It comes after the wait, unless
/// the host has said that the next kernel may start early.
QUERN_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

QUERN_DEVICE void await_inputs(uint64_t* stamp) {
  await_previous_kernel(stamp);
  let_next_kernel_start();
}

/// True in the last of `blocks` blocks to get here, which then sees what the others wrote. Leaves
/// the counter at zero for the next launch.
QUERN_DEVICE bool arrives_last(unsigned* counter, int blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(counter, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

/// Waits for `threads` threads, in whole warps. Barrier 0 is the block's own.
QUERN_DEVICE void synchronize(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Counts towards a barrier without waiting at it.
QUERN_DEVICE void arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Over each `Lanes` adjacent lanes.
template <int Lanes = kWarp>
QUERN_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// An unsigned number that sorts as the float does.
QUERN_DEVICE uint32_t sortable(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // the sum makes -0 equal to 0
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}
QUERN_DEVICE float from_sortable(uint32_t key) {
  return __uint_as_float(key >> 31 ? key & 0x7fffffffU : ~key);
}

QUERN_DEVICE float warp_max(float value) {
  return from_sortable(__reduce_max_sync(kAllLanes, sortable(value)));
}

QUERN_DEVICE float fast_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

QUERN_DEVICE float fast_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Unlike fmaxf and fminf, these let a NaN through to be reported.
QUERN_DEVICE float larger(float left, float right) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
  return left;
}
QUERN_DEVICE float smaller(float left, float right) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
  return left;
}
QUERN_DEVICE float clamp(float value, const Bounds& bounds) {
  return smaller(larger(value, bounds.low), bounds.high);
}

QUERN_DEVICE float2 clamp(float2 values, const Bounds& bounds) {
  return {clamp(values.x, bounds), clamp(values.y, bounds)};
}

QUERN_DEVICE float silu(float x) {
  return x * fast_reciprocal(1 + fast_exp2(-kLog2E * x));
}

QUERN_DEVICE float activate(const Glu& activation, float gate, float up) {
  gate = smaller(gate, activation.limit);
  up = smaller(larger(up, -activation.limit), activation.limit);
  const float drive = gate + activation.cubic * gate * gate * gate;
  return gate * fast_reciprocal(1 + fast_exp2(-kLog2E * activation.sharpness * drive)) *
         (up + activation.up_offset);
}

QUERN_DEVICE float2 operator+(float2 left, float2 right) {
  return {left.x + right.x, left.y + right.y};
}
QUERN_DEVICE void operator+=(float2& sum, float2 term) {
  sum = sum + term;
}
QUERN_DEVICE float2 operator*(float2 values, float factor) {
  return {values.x * factor, values.y * factor};
}
QUERN_DEVICE float4 operator+(float4 left, float4 right) {
  return {left.x + right.x, left.y + right.y, left.z + right.z, left.w + right.w};
}
QUERN_DEVICE float4 operator*(float4 values, float factor) {
  return {values.x * factor, values.y * factor, values.z * factor, values.w * factor};
}
QUERN_DEVICE float4 operator*(float4 left, float4 right) {
  return {left.x * right.x, left.y * right.y, left.z * right.z, left.w * right.w};
}
QUERN_DEVICE float sum_of_squares(float4 x) {
  return x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
}

// Two bf16 numbers in a word, the first in the low half.
QUERN_DEVICE uint32_t pack(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}
QUERN_DEVICE uint2 pack(float4 values) {
  return {pack(values.x, values.y), pack(values.z, values.w)};
}
QUERN_DEVICE float2 widen(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
}
QUERN_DEVICE float4 widen(uint2 pairs) {
  return {widen(pairs.x).x, widen(pairs.x).y, widen(pairs.y).x, widen(pairs.y).y};
}
QUERN_DEVICE uint32_t clamp_pair(uint32_t pair, uint32_t low, uint32_t high) {
  asm("max.NaN.bf16x2 %0, %0, %1; min.NaN.bf16x2 %0, %0, %2;" : "+r"(pair) : "r"(low), "r"(high));
  return pair;
}
QUERN_DEVICE uint32_t pair_fma(uint32_t left, uint32_t right, uint32_t addend) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
  return result;
}

QUERN_DEVICE float load(const Operand& operand, int64_t index) {
  return operand.f32 ? static_cast<const float*>(operand.data)[index]
                     : __bfloat162float(static_cast<const Bf16*>(operand.data)[index]);
}
QUERN_DEVICE void store(const Operand& operand, int64_t index, float value) {
  if (operand.f32) {
    static_cast<float*>(operand.data)[index] = value;
  } else {
    static_cast<Bf16*>(operand.data)[index] = __float2bfloat16(value);
  }
}

// For these, `index` is a multiple of the count.
QUERN_DEVICE void store2(const Operand& operand, int64_t index, float2 value) {
  if (operand.f32) {
    *reinterpret_cast<float2*>(static_cast<float*>(operand.data) + index) = value;
  } else {
    *reinterpret_cast<uint32_t*>(static_cast<Bf16*>(operand.data) + index) = pack(value.x, value.y);
  }
}
QUERN_DEVICE float4 load4(const Operand& operand, int64_t index) {
  if (operand.f32)
    return *reinterpret_cast<const float4*>(static_cast<const float*>(operand.data) + index);
  return widen(*reinterpret_cast<const uint2*>(static_cast<const Bf16*>(operand.data) + index));
}
QUERN_DEVICE void load8(const Operand& operand, int64_t index, float4 (&values)[2]) {
  if (operand.f32) {  // one branch around both loads, so that they overlap
    values[0] = load4({operand.data, true}, index);
    values[1] = load4({operand.data, true}, index + 4);
  } else {
    const uint4 pairs =
        *reinterpret_cast<const uint4*>(static_cast<const Bf16*>(operand.data) + index);
    values[0] = widen(uint2{pairs.x, pairs.y});
    values[1] = widen(uint2{pairs.z, pairs.w});
  }
}
QUERN_DEVICE void store4(const Operand& operand, int64_t index, float4 value) {
  if (operand.f32) {
    *reinterpret_cast<float4*>(static_cast<float*>(operand.data) + index) = value;
  } else {
    *reinterpret_cast<uint2*>(static_cast<Bf16*>(operand.data) + index) = pack(value);
  }
}

QUERN_DEVICE void store8(const Operand& operand, int64_t index, const float4 (&values)[2]) {
  if (operand.f32) {
    store4(operand, index, values[0]);
    store4(operand, index + 4, values[1]);
  } else {
    const uint2 halves[2] = {pack(values[0]), pack(values[1])};
    *reinterpret_cast<uint4*>(static_cast<Bf16*>(operand.data) + index) = {
        halves[0].x, halves[0].y, halves[1].x, halves[1].y};
  }
}

/// One, four or eight adjacent numbers.
template <int Count>
QUERN_DEVICE void load(const Operand& operand, int64_t index, float (&values)[Count]) {
  if constexpr (Count == 1) {
    values[0] = load(operand, index);
  } else {
    float4 fours[Count / 4];
    if constexpr (Count == 4) fours[0] = load4(operand, index);
    if constexpr (Count == 8) load8(operand, index, fours);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float4& four = fours[i / 4];
      values[i] = i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w;
    }
  }
}
template <int Count>
QUERN_DEVICE void store(const Operand& operand, int64_t index, const float (&values)[Count]) {
  const auto four = [](const float* x) { return float4{x[0], x[1], x[2], x[3]}; };
  if constexpr (Count == 1) store(operand, index, values[0]);
  if constexpr (Count == 4) store4(operand, index, four(values));
  if constexpr (Count == 8) store8(operand, index, {four(values), four(values + 4)});
}

QUERN_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

QUERN_DEVICE void store_shared(uint32_t shared, const uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(shared), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

/// Starts copying 16 bytes to shared memory, or writing zeros if they are not `present`.
QUERN_DEVICE void copy_async(uint32_t shared, const void* global, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(present ? 16 : 0)
               : "memory");
}
QUERN_DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
/// Waits until at most `Pending` of this thread's committed groups are unfinished.
template <int Pending>
QUERN_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

QUERN_DEVICE void prefetch_line(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// Bytes that will not be read again soon, and so should not displace what will.
QUERN_DEVICE void load_once(uint32_t (&words)[4], const void* global) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], policy; }"
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
      : "l"(global));
}
QUERN_DEVICE void load_once(uint32_t (&words)[2], const void* global) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "ld.global.L1::no_allocate.L2::cache_hint.v2.u32 {%0, %1}, [%2], policy; }"
      : "=r"(words[0]), "=r"(words[1])
      : "l"(global));
}

/// Four 8x8 matrices; lane 8i + r gives the address of row r of matrix i.
QUERN_DEVICE void load_matrices(uint32_t (&out)[4], uint32_t shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared)
               : "memory");
}
QUERN_DEVICE void load_matrices_transposed(uint32_t (&out)[4], uint32_t shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared)
               : "memory");
}
QUERN_DEVICE uint32_t transpose_matrix(uint32_t pair) {
  uint32_t result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

/// Lane i of the four in a row gets word i of each, so that its store is four times as wide.
QUERN_DEVICE uint4 transpose_in_row(uint32_t (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool upper = (lane_index() & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const uint32_t got =
          __shfl_xor_sync(kAllLanes, upper ? words[low] : words[low + distance], distance);
      words[low] = upper ? got : words[low];
      words[low + distance] = upper ? words[low + distance] : got;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

/// sum[16x8] += a[16x16] b[16x8]. A lane's sums are its pair in its row, then in the row 8 below.
QUERN_DEVICE void mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// The offset of a row's 16-byte chunk in a shared tile, permuted so that a column of chunks covers
/// all banks.
QUERN_DEVICE uint32_t swizzled(int row, int chunk, int row_bytes) {
  return row * row_bytes + (chunk ^ (row & 7)) * 16;
}

}  // namespace quern::cuda
