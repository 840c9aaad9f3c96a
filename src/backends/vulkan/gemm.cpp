// Chooses and sizes the tiled products.
#include <algorithm>

#include "backends/vulkan/product.h"

namespace quern::vulkan {
namespace {

constexpr int kThreads = Device::kLeastThreads;
constexpr int kLowestBlock = 32;
constexpr int kHighestBlock = 128;
constexpr int kBand = 8;  // blocks

// A kernel, and the job of one of its workgroups.
struct Tiling {
  std::string shader;
  int threads = kThreads;
  int rows = 0;
  int outputs = 128;
  int depth = kRun;
  std::vector<uint32_t> constants;  // the shader's own
  bool needs_peaks = false;
};

Tiling subgroup_tiling(const Device& device, const MatrixShape& shape, int rows) {
  Tiling tiling{.rows = rows, .depth = 2 * kRun};
  const auto fits = [&](int stages) {
    return stages * (rows + tiling.outputs) * (2 * tiling.depth + 16) + 4 * rows <=
           device.shared_bytes;
  };
  // One deep stage is faster than two shallow ones.
  if (!fits(1)) tiling.depth = kRun;
  const int stages = fits(2) ? 2 : 1;
  const int subgroups = std::max(4, 128 / device.subgroup_size);
  tiling.threads = subgroups * device.subgroup_size;
  const int down = std::min(std::max(subgroups / 4, rows == kHighestBlock ? 2 : 1), rows / shape.m);
  tiling.constants = constants(stages, subgroups / down, shape.m, shape.n, shape.k);
  return tiling;
}

// F16 weights need f16 matrices to lose nothing, and F32 weights need none at all.
Tiling tiling_for(const Device& device, const MatrixLayout& layout, int rows) {
  const bool is_wide = layout.holds(Type::f32);
  const bool bf16 = device.bf16_matrices && !is_wide && !layout.holds(Type::f16);
  const std::optional<MatrixShape> shape = bf16 ? device.bf16_matrices : device.f16_matrices;
  if (!shape || is_wide) {
    return {.shader = "plain_gemm", .rows = rows, .outputs = rows < kHighestBlock ? 128 : 64};
  }
  Tiling tiling = subgroup_tiling(device, *shape, rows);
  tiling.shader = bf16 ? "bf16_gemm" : "f16_gemm";
  tiling.needs_peaks = !bf16;
  return tiling;
}

int64_t job_count(const Product& product, const Tiling& tiling) {
  return int64_t{ceil_div(product.rows.capacity, tiling.rows)} *
         ceil_div(product.matrix_rows(), tiling.outputs);
}

// The highest jobs of which there are enough for the whole device.
Tiling dense_tiling(const Device& device, const Product& product) {
  Tiling tiling = tiling_for(device, product.layout, block_rows_for(product.rows.capacity));
  while (tiling.rows > 2 * kLowestBlock && job_count(product, tiling) < device.compute_units)
    tiling = tiling_for(device, product.layout, tiling.rows / 2);
  return tiling;
}

// When there are too few jobs, several share each sum.
int split_columns(const Device& device, const Product& product, const Tiling& tiling) {
  constexpr int kFewestColumns = 256;
  constexpr int64_t kMostSplits = 16;
  const int64_t splits =
      std::clamp<int64_t>(2 * device.compute_units / job_count(product, tiling), 1, kMostSplits);
  return std::max(
      round_up(ceil_div(product.matrix.columns, static_cast<int>(splits)), tiling.depth),
      kFewestColumns);
}

// Makes the source bf16, and finds its peaks if they are needed.
void prepare_source(Scheduler& scheduler, const Product& product, const Tiling& tiling,
                    GemmParams& params) {
  const Windows& windows = params.windows;
  PrepareParams prepare{product.rows, product.source, nullptr, product.matrix.columns};
  if (windows.taps > 0) {
    prepare.rows.capacity = windows.height * windows.width;
    prepare.width = windows.channels;
  }
  const int64_t rows = prepare.rows.capacity;
  if (product.source.f32 != 0) {
    const int64_t quads = ceil_div<int64_t>(rows * prepare.width, 4);
    prepare.result = scheduler.scratch<uint16_t>(4 * quads);
    scheduler.add({"round_rows", kThreads}, {ceil_div<int64_t>(quads, kThreads)}, prepare, "round");
    prepare.source = {prepare.result, false};
  }
  params.source = prepare.source.data;
  if (!tiling.needs_peaks) return;
  params.peaks = prepare.result = scheduler.scratch<float>(rows);
  scheduler.add({"find_peaks", kThreads},
                {ceil_div<int64_t>(rows, kThreads / scheduler.device().subgroup_size)}, prepare,
                "peaks");
}

void add_jobs(Scheduler& scheduler, const Product& product, const Tiling& tiling,
              const GemmParams& job) {
  GemmParams params = job;
  const int bands = ceil_div(params.block_count, kBand);
  params.band = ceil_div(params.block_count, bands);
  params.epilogue = product.epilogue;
  const bool windowed = params.windows.taps > 0;
  const int width = windowed ? params.windows.channels : product.matrix.columns;
  std::vector<uint32_t> own = constants(tiling.rows, tiling.outputs, tiling.depth, windowed,
                                        width % 8 != 0, product.matrix.columns % tiling.depth == 0);
  own.insert(own.end(), tiling.constants.begin(), tiling.constants.end());
  const Grid grid{int64_t{params.band} * ceil_div(product.matrix_rows(), tiling.outputs), bands,
                  ceil_div(product.matrix.columns, params.split_columns)};
  scheduler.add({tiling.shader, tiling.threads, product.constants(own)}, grid, params, product.part,
                product.cost);
}

void add_split_jobs(Scheduler& scheduler, const Product& product, const Tiling& tiling,
                    const GemmParams& params) {
  const int splits = ceil_div(product.matrix.columns, params.split_columns);
  const int width = product.matrix_rows();
  const Operand sums =
      scheduler.scratch_rows(int64_t{splits} * product.rows.capacity, width, Precision::f32);
  Product parts = product;
  parts.gate = kUngated;
  parts.epilogue = {.destinations = {{sums, width}}};
  add_jobs(scheduler, parts, tiling, params);
  scheduler.add({"sum_splits", kThreads, product.constants({})},
                {ceil_div(width, 4 * kThreads), product.rows.capacity},
                SumSplitsParams{product.rows, sums.data, splits, width, product.epilogue}, "sum");
}

}  // namespace

int block_rows_for(int rows) {
  int height = kLowestBlock;
  while (height < std::min(rows, kHighestBlock)) height *= 2;
  return height;
}

void add_gemm(Scheduler& scheduler, const Product& product, const GemmRows& rows) {
  const Device& device = scheduler.device();
  const bool routed = rows.blocks != nullptr;
  const Tiling tiling =
      routed ? tiling_for(device, product.layout, rows.block_rows) : dense_tiling(device, product);
  const int columns = product.matrix.columns;
  GemmParams params{
      .matrix = product.matrix,
      .rows = product.rows,
      .blocks = rows.blocks,
      .block_count = routed ? rows.block_count : ceil_div(product.rows.capacity, tiling.rows),
      .split_columns =
          routed || device.batch_invariant ? columns : split_columns(device, product, tiling),
      .windows = rows.windows.value_or(Windows{})};
  prepare_source(scheduler, product, tiling, params);
  (params.split_columns < columns ? add_split_jobs : add_jobs)(scheduler, product, tiling, params);
}

}  // namespace quern::vulkan
