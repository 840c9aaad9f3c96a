// The one layout in which the GPU keeps matrices, for decode and prefill alike.
//
// A matrix is cut into tiles of 16 rows, and a tile into slabs of 64 columns, padded with zeros. A
// slab holds four tensor-core fragments, arranged so that each lane loads its own 32 weights with
// wide loads, followed by the scales of each pair of rows. A lane's two rows are adjacent outputs,
// so a gate and its up row meet in one thread.
//
// Slabs of bf16 or e4m3 are instead 16 swizzled rows of 128 bytes, the even outputs first, which
// Hopper's tensor cores can read straight from shared memory. So e4m3 has 128 columns in a slab.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/launch.h"
#include "base/encoding.h"
#include "base/numeric.h"

namespace quern::cuda {

constexpr int kTileRows = 16;
constexpr int kSlabColumns = 64;

constexpr int kSlabRowBytes = 128;

/// Kernels are compiled once for each of these, but only `large_gemm` takes e4m3.
enum class Codes : uint8_t {
  bf16,
  f16,
  f32,
  int2,
  int3,
  int4,
  int5,
  int6,
  int8,
  fp4,
  nonlinear,
  e4m3
};

/// How a row's scales are stored, and how many groups a slab has. Chosen at run time.
enum class Scales : uint8_t {
  none,
  exponent_2,
  f16_2,
  f16_2_offset,
  f16_1_offset,
  bf16_2_offset,
  bf16_1_offset,
  f32_2_offset,
  steps_2,  // two-level, with the upper scale repeated in each slab
  steps_2_offset,
  steps_4,
  steps_4_offset,
};

QUERN_SHARED constexpr int code_bits(Codes codes) {
  switch (codes) {
    case Codes::f32: return 32;
    case Codes::bf16:
    case Codes::f16: return 16;
    case Codes::int8: return 8;
    case Codes::int6: return 6;
    case Codes::int5: return 5;
    case Codes::int3: return 3;
    case Codes::int2: return 2;
    default: return 4;
  }
}

QUERN_SHARED constexpr int slab_code_bytes(Codes codes) {
  return kTileRows * kSlabColumns * code_bits(codes) / 8;
}

/// The bf16 terms that a weight is split into, so that F16 and F32 lose nothing in a product.
QUERN_SHARED constexpr int term_count(Codes codes) {
  if (codes == Codes::f32) return 3;
  return codes == Codes::f16 ? 2 : 1;
}

struct Format {
  Codes codes = Codes::bf16;
  Scales scales = Scales::none;
  int slab_bytes = 0;
};
Format format_of(const Encoding& encoding, bool keep_f32);

/// [experts, tiles, slabs] slabs.
struct Matrix {
  const uint8_t* data = nullptr;
  Format format;
  int experts = 1;
  int tiles = 0;
  int slabs = 0;
  int columns = 0;
  const float* row_scales = nullptr;  // for e4m3

  QUERN_SHARED int64_t tile_bytes() const { return int64_t{slabs} * format.slab_bytes; }
  QUERN_SHARED const uint8_t* tile(int expert, int index) const {
    return data + (int64_t{expert} * tiles + index) * tile_bytes();
  }
};

struct RepackParams {
  const uint8_t* source = nullptr;  // rows as `copy_row` writes them
  Encoding encoding;
  RowSize row_size;
  int rows = 0;
  Matrix target;  // its tiles cover the rows
};
void repack(const Launch& launch, const RepackParams& params);
/// Rounds floats to e4m3, with a scale for each row.
void repack_fp8(const Launch& launch, const RepackParams& params);

/// Where a bf16 or e4m3 slab keeps one byte of one of its tile's rows.
QUERN_SHARED constexpr int slab_offset(int tile_row, int byte) {
  return (tile_row % 2 * 8 + tile_row / 2) * kSlabRowBytes + (byte ^ tile_row / 2 * 16);
}

}  // namespace quern::cuda
