// Sizes shaders/matvec.comp for a product.
#include <algorithm>
#include <bit>

#include "backends/vulkan/product.h"
#include "/work/wt/vkmat/knob.h"

namespace quern::vulkan {
namespace {

constexpr int kMostRows = 8;
constexpr int kBlockColumns = 16;
constexpr int kFewestSlices = 4;

// Threads share a matrix's row until there are enough of them to keep the memory busy.
int slices_for(const Device& device, int64_t matrix_rows, int pieces, int fewest, int most) {
  const int kThreadsForAUnit = knob("MV_FILL", 768);
  int slices = fewest;
  while (slices < most && slices < pieces &&
         matrix_rows * slices < int64_t{device.compute_units} * kThreadsForAUnit)
    slices *= 2;
  return slices;
}

// Of each line. Rounded up, so that similar widths share a pipeline.
int staged_blocks(const Device& device, int columns, int lines, bool integers, int sum_bytes) {
  constexpr int kOtherSharedBytes = 3 << 10;
  const int block_bytes = integers ? kBlockColumns + 8 : kBlockColumns * 4;
  const int room = (device.shared_bytes - sum_bytes - kOtherSharedBytes) / (lines * block_bytes);
  const int blocks = round_up(ceil_div(columns, kBlockColumns), 64);
  return round_up(ceil_div(blocks, ceil_div(blocks, room / 2 * 2)), 2);
}

InputSum input_sum(const Scheduler& scheduler, const op::Add& add) {
  return {scheduler.operand(add.left), scheduler.operand(add.right),
          add.right_norm ? scheduler.vector(add.right_norm->gain) : nullptr,
          add.right_norm ? add.right_norm->epsilon : 0, add.factor};
}

}  // namespace

// Its sums are cut in a way that depends on the step, so it cannot be invariant.
bool runs_as_matvec(const Device& device, int rows) {
  return rows <= kMostRows && !device.batch_invariant;
}

void add_matvec(Scheduler& scheduler, const Product& product, const MatvecExtras& extras) {
  const Device& device = scheduler.device();
  const int capacity = product.rows.capacity;
  const int active = extras.router.active_experts;
  const bool combines = extras.mode == kCombine;
  const int rows = extras.mode == kDense ? std::bit_ceil<unsigned>(capacity) : 1;
  const int lines = combines ? active : rows;
  Grid grid{1, extras.mode == kSpread ? active : 1, extras.mode == kDense ? 1 : capacity};

  const int threads = std::min(device.most_threads, product.matrix.columns * (combines ? active : 1) > 4096 ? knob("MV_THL", 512) : knob("MV_TH", 256));
  const int sharers = combines ? active : 1;
  const int pieces = product.layout.pieces() * sharers;
  const int slices = slices_for(
      device, product.matrix_rows() * grid.y * grid.z, pieces,
      std::max<int>(knob("MV_MIN", kFewestSlices), std::bit_ceil<unsigned>(sharers)), threads / kTileRows);
  grid.x = ceil_div(product.matrix_rows(), threads / slices);
  const int ahead = std::min(ceil_div(pieces, slices), knob("MV_AHEAD", 4));

  const bool integers = device.integer_dot && product.layout.is_quantized();
  const int columns = product.matrix.columns;
  const int blocks = staged_blocks(device, columns, lines, integers, threads * rows * 4);
  MatvecParams params{.matrix = product.matrix,
                      .rows = product.rows,
                      .source = product.source,
                      .chunk_columns = blocks * kBlockColumns,
                      .router = extras.router,
                      .epilogue = product.epilogue};
  if (extras.norm) {
    params.gain = scheduler.vector(extras.norm->gain);
    params.epsilon = extras.norm->epsilon;
  }
  if (extras.sum) params.sum = input_sum(scheduler, *extras.sum);
  if (combines) params.combined_bias = std::exchange(params.epilogue.bias, nullptr);
  scheduler.add({integers ? "integer_matvec" : "matvec", threads,
                 product.constants(constants(extras.mode, lines, blocks, slices, ahead,
                                                extras.norm.has_value(), extras.sum.has_value(),
                                                columns % kBlockColumns != 0))},
                grid, params, product.part, product.cost);
}

}  // namespace quern::vulkan
