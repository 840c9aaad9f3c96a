// What the tiled products share: a workgroup's job, and the rows of its input.
#ifndef QUERN_SHADERS_GEMM_GLSL
#define QUERN_SHADERS_GEMM_GLSL

#include "backends/vulkan/shaders/products.glsl"

PARAMETERS(GemmParams);

#include "backends/vulkan/shaders/epilogue.glsl"
#include "backends/vulkan/shaders/matrix.glsl"

layout(constant_id = 9) const uint kRows = 64;     // of activations, in a job
layout(constant_id = 10) const uint kOutputs = 64;  // rows of the matrix, in a job
layout(constant_id = 11) const uint kDepth = 32;    // columns in a step
layout(constant_id = 12) const bool kWindowed = false;
layout(constant_id = 13) const bool kRaggedInput = false;  // its rows or pixels are not whole octets
layout(constant_id = 14) const bool kWholeSteps = false;

struct Job {
  uint expert;
  uint first_row;
  int rows;  // none, if the step is smaller than its bucket
  uint first_output;
  uint first_column;
  uint end_column;
  uint first_result;  // row
};

// The grid is [outputs and the blocks of a band, bands, splits].
Job find_job() {
  const int index = int(group_id.y * params.band + group_id.x % params.band);
  const int first = index * int(kRows);
  const int listed = 3 * min(index, params.block_count - 1);
  RowBlock block = RowBlock(int_or(params.blocks, listed, 0), int_or(params.blocks, listed + 1, first),
                            int_or(params.blocks, listed + 2, min(row_count(params.rows) - first, int(kRows))));
  if (index >= params.block_count) block.count = 0;
  const uint first_column = group_id.z * params.split_columns;
  return Job(block.expert, block.first, block.count, group_id.x / params.band * kOutputs,
             first_column, min(first_column + params.split_columns, params.matrix.columns),
             group_id.z * params.rows.capacity + block.first);
}

Outlet outlet_of(Job job, uint output_index) {
  return outlet_of(job.first_output + output_index, job.expert * params.matrix.tiles * kTileRows);
}

// The column and line of a window's first pixel, or else where a row starts. Rows past the job's
// end repeat its last.
ivec2 origin_of(Job job, uint index) {
  const int row = int(job.first_row) + min(int(index), job.rows - 1);
  if (!kWindowed) return ivec2(row * params.matrix.columns, 0);
  const Windows windows = params.windows;
  const int across = windows.width / windows.stride;
  return ivec2(row % across, row / across) * windows.stride -
         (windows.stride == 1 ? windows.taps / 2 : 0);
}

// Of one of a window's taps; negative past the picture's edge.
int pixel_of(Windows windows, ivec2 origin, uint tap) {
  const uvec2 at = uvec2(origin) + uvec2(tap % 3, tap / 3);
  return at.x < windows.width && at.y < windows.height ? int(at.y * windows.width + at.x) : -1;
}

// False where the input is zero.
bool locate(ivec2 origin, uint column, out uint element) {
  element = origin.x + column;
  if (!kWindowed) return kWholeSteps || column < params.matrix.columns;
  const uint channels = params.windows.channels;
  const uint tap = column / channels;
  const int pixel = pixel_of(params.windows, origin, tap);
  element = (pixel - tap) * channels + column;
  return column < params.matrix.columns && pixel >= 0;
}

// Eight columns of bf16.
uvec4 load_octet(ivec2 origin, uint column) {
  uvec4 octet = uvec4(0);
  uint element;
  if (kRaggedInput) {
    [[unroll]] for (uint i = 0; i < 8; ++i) {
      if (locate(origin, column + i, element))
        octet[i / 2] |= uint(ConstShorts(params.source).at[element]) << i % 2 * 16;
    }
  } else if (locate(origin, column, element)) {
    octet = ConstUvec4s(params.source).at[element / 8];
  }
  return octet;
}

// The pieces of one step's weights are numbered so that adjacent threads read adjacent memory.
const uint kStepPieces = kDepth / kPieceColumns;
const uint kJobPieces = kOutputs * kStepPieces;
const uint kPieceLoads = (kJobPieces + kThreads - 1) / kThreads;

uint output_of_piece(uint item) {
  return kQuantized ? item / (kTileRows * kStepPieces) * kTileRows + item % kTileRows
                    : item / kStepPieces;
}
uint place_of_piece(uint item) { return (kQuantized ? item / kTileRows : item) % kStepPieces; }
bool is_piece(uint item) { return kJobPieces % kThreads == 0 || item < kJobPieces; }

// Past the row's end it repeats the last piece, which meets zeros.
Piece load_piece(Job job, uint item, uint column) {
  const Matrix matrix = params.matrix;
  const uint row = job.first_output + output_of_piece(item);
  const uint index = column / kPieceColumns + place_of_piece(item);
  return load_piece(matrix, tile_of(matrix, job.expert, row), row % kTileRows,
                    kDepth == kRun || kWholeSteps ? index : min(index, (matrix.columns - 1) / kPieceColumns));
}

#endif
