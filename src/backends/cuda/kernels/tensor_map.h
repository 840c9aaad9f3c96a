#pragma once

#include <cuda.h>

#include <cstdint>

namespace quern::cuda {

/// Describes a row-major array to Hopper's copy engine, which fills reads past its edges with
/// zeros. Coordinates count rows and 8-byte words.
struct TensorBox {
  static constexpr int kWordBytes = 8;

  const void* data = nullptr;
  int64_t rows = 0;
  int64_t row_bytes = 0;
  int box_rows = 0;
  int box_bytes = 0;
  bool swizzled = false;  // boxes of 128 bytes, laid out as wgmma reads them
  int64_t planes = 0;     // when not 0, there are so many such arrays, and a third coordinate
};
CUtensorMap tensor_map(const TensorBox& box);

}  // namespace quern::cuda
