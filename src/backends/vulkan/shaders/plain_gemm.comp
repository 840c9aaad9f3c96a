#version 460
// A tiled product in f32, for any device. A thread sums four outputs of several rows.
#include "backends/vulkan/shaders/gemm.glsl"

const uint kQuads = kDepth / 4;
const uint kThreadsAcross = kOutputs / 4;
const uint kOwnRows = kRows / (kThreads / kThreadsAcross);
const uint kOctets = kDepth / 8;

shared vec4 inputs[kRows * kQuads];
shared vec4 weights[kQuads * kOutputs];  // [quad][output % 4][output / 4]

void stage(Job job, uint column) {
  for (uint item = thread_id; item < kRows * kOctets; item += kThreads) {
    const uvec4 octet =
        load_octet(origin_of(job, item / kOctets), column + item % kOctets * 8);
    inputs[2 * item] = unpack_bf16(octet.xy);
    inputs[2 * item + 1] = unpack_bf16(octet.zw);
  }
  [[unroll]] for (uint i = 0; i < kPieceLoads; ++i) {
    const uint item = i * kThreads + thread_id;
    if (!is_piece(item)) continue;
    const Piece piece = load_piece(job, item, column);
    const Scales scales = scales_of(piece);
    const uint row = output_of_piece(item);
    [[unroll]] for (uint quad = 0; quad < kPieceQuads; ++quad) {
      weights[(place_of_piece(item) * kPieceQuads + quad) * kOutputs + row % 4 * kThreadsAcross +
              row / 4] = weights_of(piece, scales, quad);
    }
  }
}

void main() {
  const Job job = find_job();
  if (job.rows <= 0) return;
  const uint across = thread_id % kThreadsAcross;
  const uint first_row = thread_id / kThreadsAcross * kOwnRows;

  // Precise, so that every size of job adds in the same order.
  precise vec4 sums[kOwnRows];
  [[unroll]] for (uint row = 0; row < kOwnRows; ++row) sums[row] = vec4(0);
  for (uint column = job.first_column; column < job.end_column; column += kDepth) {
    stage(job, column);
    barrier();
    for (uint quad = 0; quad < kQuads && first_row < job.rows; ++quad) {
      mat4 own;
      [[unroll]] for (uint i = 0; i < 4; ++i)
        own[i] = weights[quad * kOutputs + i * kThreadsAcross + across];
      own = transpose(own);
      [[unroll]] for (uint row = 0; row < kOwnRows; ++row) {
        const vec4 values = inputs[(first_row + row) * kQuads + quad];
        [[unroll]] for (uint i = 0; i < 4; ++i) sums[row] = fma(own[i], vec4(values[i]), sums[row]);
      }
    }
    barrier();
  }

  const Outlet outlet = outlet_of(job, across * 4);
  if (!is_open(outlet)) return;
  [[unroll]] for (uint row = 0; row < kOwnRows; ++row) {
    const uint result = job.first_result + first_row + row;
    if (first_row + row < job.rows) finish(outlet, result, sums[row], load_other(outlet, result));
  }
}
