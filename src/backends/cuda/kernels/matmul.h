// Products of packed matrices and rows of activations: `matvec` for up to eight rows, `gemm` for
// any number on any GPU, `hopper_gemm` in its place on Hopper, and there `large_gemm` for the
// largest.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/matrix.h"
#include "backends/cuda/kernels/routing.h"
#include "backends/cuda/kernels/rows.h"
#include "graph/ops.h"

namespace quern::cuda {

/// Where the sums of a run of tiles go.
struct Destination {
  Operand output;
  int width = 0;
  int first_tile = 0;
  Bounds bounds;  // of the sums, or of the gates
};

struct Epilogue {
  static constexpr int kMostDestinations = 3;
  Destination destinations[kMostDestinations];
  int destination_count = 1;
  const float* bias = nullptr;  // [experts, tiles, 16]
  bool gated = false;           // rows alternate between gate and up, and make one output
  Glu activation;
  Bounds up_bounds;
  bool bounded = false;  // some bounds are finite
  Bounds activated_bounds;
  Operand residual;  // shaped like the only destination
  // For `matvec` alone: the sums are gates, and their up halves are columns of this.
  Operand up;
  int up_width = 0;
  int up_column = 0;

  /// Whether the results may pass through shared memory as bf16, which rounds gates once more.
  bool can_be_staged(const Device& device) const {
    if (gated && device.batch_invariant) return false;
    for (int i = 0; i < destination_count; ++i) {
      if (destinations[i].output.f32 || destinations[i].width % 8 != 0) return false;
    }
    return residual.data == nullptr;
  }
};

struct MatvecParams {
  static constexpr int kMostRows = 8;
  enum class Mode : uint8_t {
    dense,
    spread,   // each row through each of its experts: [rows, in] to [rows, active, out]
    combine,  // the weighted sum over each row's experts: [rows, active, in] to [rows, out]
  };

  Matrix matrix;
  Mode mode = Mode::dense;
  Operand input;
  Sum sum;  // if it has operands, it takes the input's place; for one dense row alone
  NormParams norm;
  RowCount rows;
  Router router;  // for `combine`, the kernel before must not be the one that wrote its scores
  Epilogue epilogue;
  // The GPU may put two blocks on one multiprocessor and none on another, which doubles the time.
  // This prevents it by asking for over half of the shared memory. The next matvec must not ask
  // too: it then fills the other half, and finds the same even spread.
  bool one_per_multiprocessor = false;
  // Until it has waited, the next kernel reads nothing that may still change.
  bool next_may_start_early = false;
};
bool matvec_fits(const Device& device, const MatvecParams& params);
void matvec(const Launch& launch, const MatvecParams& params);

/// Makes a product a filter: its rows are the result's pixels, and its columns their windows.
struct Windows {
  Raster raster;  // of the input
  int channels = 0;
  int taps = 1;
  int stride = 1;

  /// How far a window starts before its pixel.
  QUERN_SHARED int before() const { return stride == 1 ? taps / 2 : 0; }
};

struct GemmParams {
  static constexpr int kMostSplits = 12;

  Matrix matrix;
  const void* input = nullptr;  // bf16
  RowCount rows;
  const RowBlock* blocks = nullptr;  // for experts, in place of `rows.actual`
  int block_capacity = 0;
  int block_rows = 0;  // of activations
  Epilogue epilogue;

  int splits = 1;                // blocks that share a sum over columns
  void* partial_sums = nullptr;  // where they leave their parts for `sum_splits`
  // For `hopper_gemm` with 64 rows and no splits: it takes a sum in so many parts and adds those
  // up, which gives the same bits as that many splits would.
  int parts = 1;
  Windows windows;  // for `filter` alone
};

constexpr int kGemmRows = 64;
constexpr int kGemmTiles = 8;
void gemm(const Launch& launch, const GemmParams& params);

/// The same, for float codes and with no splits.
void filter(const Launch& launch, const GemmParams& params);

constexpr int kNarrowGemmRows = 16;
constexpr int kWideGemmRows = 128;
constexpr int kTallGemmRows = 256;  // only for bf16 codes and `can_be_staged`
QUERN_SHARED constexpr int hopper_gemm_tiles(int block_rows) {
  return block_rows == kTallGemmRows ? 8 : 16;
}
/// For blocks of any of the four heights, and codes of one term.
void hopper_gemm(const Launch& launch, const GemmParams& params);

/// A plain product is a filter of one tap over one line.
struct LargeGemmParams {
  Matrix matrix;                        // bf16 or e4m3
  const void* input = nullptr;          // the same
  const float* input_scales = nullptr;  // for e4m3: one for each row
  Windows windows;
  RowCount rows;  // in each line
  Epilogue epilogue;
};
bool large_gemm_takes(const Device& device, const LargeGemmParams& params);
void large_gemm(const Launch& launch, const LargeGemmParams& params);

struct Fp8Params {
  static constexpr int kWidest = 12288;

  RowCount rows;
  int width = 0;
  const void* input = nullptr;  // bf16
  void* output = nullptr;
  float* scales = nullptr;
};
void round_to_fp8(const Launch& launch, const Fp8Params& params);

/// Finishes a GEMM that has more than one split.
void sum_splits(const Launch& launch, const GemmParams& params);

}  // namespace quern::cuda
