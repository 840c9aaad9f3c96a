// Sizes shaders/matvec.comp for a product.
#include <algorithm>
#include <bit>

#include "backends/vulkan/product.h"

namespace quern::vulkan {
namespace {

constexpr int kMostRows = 8;
constexpr int kBlockColumns = 16;
constexpr int kFewestSlices = 4;

// Each thread may leave a sum for each row in shared memory.
constexpr int sum_bytes(int rows) {
  return rows * static_cast<int>(sizeof(float));
}

struct Workgroup {
  int rows = 0;    // of the matrix
  int slices = 0;  // threads that share each
};

// Every workgroup first waits for the whole input, so it is best that each compute unit gets just
// one, with as many threads as it can hold. A matrix too long for that takes many small ones.
Workgroup workgroup_for(const Device& device, int matrix_rows, int products, int pieces,
                        int fewest_slices, int rows) {
  constexpr int kInputBytes = Device::kLeastSharedBytes / 2;
  const int most_threads =
      std::min(device.most_threads, (device.shared_bytes - kInputBytes) / sum_bytes(rows));
  const int units = std::max(device.compute_units / products, 1);
  const int whole_rows = std::max(device.subgroup_size / fewest_slices, kTileRows);
  Workgroup group{round_up(ceil_div(matrix_rows, units), whole_rows), fewest_slices};
  if (group.rows * group.slices > most_threads)
    return {Device::kLeastThreads / fewest_slices, fewest_slices};
  while ((group.slices < pieces || group.rows * group.slices < Device::kLeastThreads) &&
         2 * group.rows * group.slices <= most_threads)
    group.slices *= 2;
  return group;
}

// Of each line. Rounded up, so that similar widths share a pipeline.
int staged_blocks(const Device& device, int columns, int lines, bool integers, int taken_bytes) {
  constexpr int kOtherSharedBytes = 3 << 10;
  const int block_bytes = integers ? kBlockColumns + 8 : kBlockColumns * 4;
  const int room = (device.shared_bytes - taken_bytes - kOtherSharedBytes) / (lines * block_bytes);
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

  const int sharers = combines ? active : 1;
  const int pieces = product.layout.pieces() * sharers;
  const auto [own_rows, slices] =
      workgroup_for(device, product.matrix_rows(), static_cast<int>(grid.y * grid.z), pieces,
                    std::max<int>(kFewestSlices, std::bit_ceil<unsigned>(sharers)), rows);
  const int threads = own_rows * slices;
  grid.x = ceil_div(product.matrix_rows(), own_rows);
  // More was slower on an H100.
  const int most_ahead = extras.mode == kDense && product.layout.bits() <= 4 ? 3 : 2;
  const int ahead = std::min(ceil_div(pieces, slices), most_ahead);

  const bool integers = device.integer_dot && product.layout.is_quantized();
  const int columns = product.matrix.columns;
  const int blocks = staged_blocks(device, columns, lines, integers, threads * sum_bytes(rows));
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
  const Operand input = extras.sum ? params.sum.right : params.source;
  scheduler.add({integers ? "integer_matvec" : "matvec", threads,
                 product.constants(
                     constants(extras.mode, lines, blocks, slices, ahead, extras.norm.has_value(),
                               extras.sum.has_value(), columns % kBlockColumns != 0, input.f32,
                               params.sum.left.f32, extras.sum && extras.sum->right_norm))},
                grid, params, product.part, product.cost);
}

}  // namespace quern::vulkan
