#version 460
// A product of up to eight rows, which is bound by memory. Each of the matrix's rows is shared by
// kSlices threads, which take its pieces in turn, and ask for the first before the input is ready.
#ifdef INTEGER_DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(MatvecParams);

#include "backends/vulkan/shaders/epilogue.glsl"
#include "backends/vulkan/shaders/matrix.glsl"
#include "backends/vulkan/shaders/reduce.glsl"
#include "backends/vulkan/shaders/top_experts.glsl"

layout(constant_id = 9) const int kMode = kDense;
layout(constant_id = 10) const uint kLines = 1;   // rows of input that a workgroup reads
layout(constant_id = 11) const uint kBlocks = 2;  // of each line, in shared memory
layout(constant_id = 12) const uint kSlices = 4;  // a power of two, and at least 4
layout(constant_id = 13) const uint kAhead = 1;   // pieces that a thread asks for at once
layout(constant_id = 14) const bool kNormed = false;
layout(constant_id = 15) const bool kSummed = false;
layout(constant_id = 16) const bool kRaggedInput = false;
// Loads behind branches would each wait for the one before, so these are constants too.
layout(constant_id = 17) const bool kF32Input = false;  // in a sum, its right side
layout(constant_id = 18) const bool kF32Left = false;
layout(constant_id = 19) const bool kRightNormed = false;

// Subgroups are full, so this numbers the threads in a way that shuffles can rely on.
#define lane_id (gl_SubgroupID * kSubgroupSize + gl_SubgroupInvocationID)

#include "backends/vulkan/shaders/matvec_input.glsl"

const uint kRows = kMode == kDense ? kLines : 1;  // of results
const uint kMatrixRows = kThreads / kSlices;      // for one workgroup
// When experts are combined, each has its own line and its own share of the slices.
const uint kSlicesInTurn = kMode == kCombine ? kSlices / kLines : kSlices;
// Lanes go along as many pieces as are adjacent in memory, then down the tile, then along again.
const uint kAdjacent = kQuantized ? 1 : 4;
const uint kLanesAlong = kSubgroupSize / kTileRows > kAdjacent ? kSubgroupSize / kTileRows : kAdjacent;
const uint kSlicesInSubgroup = kLanesAlong < kSlices ? kLanesAlong : kSlices;
const uint kParts = kSlices / kSlicesInSubgroup;

shared float partial_sums[kParts * kRows * kMatrixRows];

float sums[kRows];
Piece pieces[kAhead];

// A thread's part of the matrix.
struct Walk {
  Matrix matrix;
  Address tile;
  uint row;   // in the tile
  uint line;  // the first that it multiplies
  uint next;  // piece
  uint end;
};

// Past the end it repeats the last piece, since loads behind branches are slower.
void fetch(Walk walk) {
  const uint last = (walk.matrix.columns - 1) / kPieceColumns;
  [[unroll]] for (uint i = 0; i < kAhead; ++i)
    pieces[i] = load_piece(walk.matrix, walk.tile, walk.row, min(walk.next + i * kSlicesInTurn, last));
}

void multiply(Walk walk, uint first_piece) {
  [[unroll]] for (uint i = 0; i < kAhead; ++i) {
    const uint index = walk.next + i * kSlicesInTurn;
    if (index < walk.end) {
      const Unpacked unpacked = unpack(pieces[i]);
      [[unroll]] for (uint row = 0; row < kRows; ++row)
        sums[row] += dot_staged(unpacked, walk.line + row, index - first_piece);
    }
  }
}

// The input passes through shared memory in chunks, of which there is usually one.
void multiply_all(Walk walk, uint turn, uint first_line) {
  const uint columns = walk.matrix.columns;
  const uint chunk = params.chunk_columns;
  for (uint first = 0; first < columns; first += chunk) {
    const uint end = min(first + chunk, columns);
    walk.next = first / kPieceColumns + turn;
    walk.end = walk.line < kLines ? ceil_div(end, kPieceColumns) : 0;
    fetch(walk);
    if (first > 0) barrier();
    stage(first_line, first, end);
    barrier();
    while (walk.next < walk.end) {
      multiply(walk, first / kPieceColumns);
      walk.next += kAhead * kSlicesInTurn;
      if (walk.next < walk.end) fetch(walk);
    }
  }
}

void share_sums(uint matrix_row, uint slice) {
  [[unroll]] for (uint row = 0; row < kRows; ++row) {
    [[unroll]] for (uint step = 1; step < kSlicesInSubgroup; step *= 2)
      sums[row] += subgroupShuffleXor(sums[row], step < kAdjacent ? step : step * kTileRows);
    if (slice % kSlicesInSubgroup == 0)
      partial_sums[(slice / kSlicesInSubgroup * kRows + row) * kMatrixRows + matrix_row] = sums[row];
  }
}

vec4 total_of(uint quad) {
  vec4 total = vec4(0);
  [[unroll]] for (uint part = 0; part < kParts; ++part) {
    [[unroll]] for (uint i = 0; i < 4; ++i)
      total[i] += partial_sums[part * kRows * kMatrixRows + quad * 4 + i];
  }
  return total;
}

// The grid is [matrix rows, ranks, rows], but that a dense product takes all its rows at once.
void main() {
  const uint rows = row_count(params.rows);
  if (group_id.z >= rows) return;
  const Matrix matrix = params.matrix;
  const uint slice = lane_id % kAdjacent + lane_id / (kAdjacent * kTileRows) * kAdjacent % kSlices;
  const uint own_row =
      lane_id / (kSlices * kTileRows) * kTileRows + lane_id / kAdjacent % kTileRows;
  const uint first_row = group_id.x * kMatrixRows;
  const uint line = slice / kSlicesInTurn;

  Choice choice = Choice(0, 1, 0);
  uint result_row = group_id.z;
  if (kMode == kSpread) {
    rank_experts(params.router, group_id.z);
    choice.expert = top_experts[group_id.y];
    result_row = group_id.z * params.router.active_experts + group_id.y;
    if (group_id.x == 0 && thread_id == 0)
      Choices(params.router.choices).at[result_row] = choice_of(params.router, group_id.y);
  } else if (kMode == kCombine && line < kLines) {
    choice = ConstChoices(params.router.choices).at[group_id.z * kLines + line];
  }
  const uint earlier_rows = choice.expert * matrix.tiles * kTileRows;

  [[unroll]] for (uint row = 0; row < kRows; ++row) sums[row] = 0;
  if (kMode == kCombine && params.combined_bias != 0 && line < kLines &&
      slice % kSlicesInTurn == 0 && first_row + own_row < matrix.tiles * kTileRows)
    sums[0] = ConstFloats(params.combined_bias).at[earlier_rows + first_row + own_row];

  // The first threads each finish four sums, and ask now for what they will add to them.
  const uint finished_line = lane_id / (kMatrixRows / 4);
  result_row += finished_line;
  bool finishes = finished_line < kRows && (kMode != kDense || finished_line < rows);
  Outlet outlet;
  uvec4 other;
  if (finishes) {
    outlet = outlet_of(first_row + lane_id % (kMatrixRows / 4) * 4, earlier_rows);
    finishes = is_open(outlet);
    if (finishes) other = fetch_other(outlet, result_row);
  }

  const Address tile = tile_of(matrix, choice.expert, first_row + own_row);
  multiply_all(Walk(matrix, tile, own_row % kTileRows, line, 0, 0), slice % kSlicesInTurn,
               group_id.z * kLines);
  if (kMode == kCombine) sums[0] *= choice.weight;
  share_sums(own_row, slice);
  if (kNormed) share_squares();
  barrier();
  if (!finishes) return;
  finish(outlet, result_row, total_of(lane_id) * (kNormed ? norm_factor(finished_line) : 1),
         widened_other(other));
}
