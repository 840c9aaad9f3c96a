#version 460
// A tiled product with NVIDIA's cooperative matrices for a whole workgroup, whose loads the driver
// pipelines. It has one destination, and its columns are whole steps.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_bfloat16 : require
#include "backends/vulkan/shaders/gemm.glsl"

layout(constant_id = 14) const uint kUnroll = 1;
layout(constant_id = 15) const uint kClamp = 0;
layout(constant_id = 16) const uint kStages = 1;

ARRAY(Halves, bfloat16_t, 16);
ARRAY(AlignedFloats, float, 16);

// Gates and ups have sums of their own.
const uint kParts = kGate == kGatedByPairs ? 2 : 1;
const uint kWidth = kOutputs / kParts;

#define Inputs coopmat<bfloat16_t, gl_ScopeWorkgroup, kRows, kDepth, gl_MatrixUseA>
#define Weights coopmat<bfloat16_t, gl_ScopeWorkgroup, kDepth, kWidth, gl_MatrixUseB>
#define Results(Type) coopmat<Type, gl_ScopeWorkgroup, kRows, kWidth, gl_MatrixUseAccumulator>
#define Bounded tensorLayoutNV<2, gl_CooperativeMatrixClampModeConstantNV>

const uint kPitch = kDepth / 8 + 1;
shared uvec4 staged[kQuantized ? kStages * kOutputs * kPitch : 1];
Piece pieces[kPieceLoads];

uint pack_halves(vec2 values) { return pack32(bfloat16BitsToUintEXT(bf16vec2(values))); }

void fetch(Matrix matrix, Job job, uint column) {
  [[unroll]] for (uint i = 0; i < kPieceLoads; ++i) {
    const uint item = i * kThreads + thread_id;
    if (is_piece(item)) pieces[i] = load_piece(matrix, job, item, column);
  }
}

void stage(uint start) {
  [[unroll]] for (uint i = 0; i < kPieceLoads; ++i) {
    const uint item = i * kThreads + thread_id;
    if (is_piece(item)) {
      const uint row = output_of_piece(item);
      const uint first = start + (row % kParts * kWidth + row / kParts) * kPitch + place_of_piece(item) * 4;
      const Scales scales = scales_of(pieces[i]);
      [[unroll]] for (uint octet = 0; octet < kPieceQuads / 2; ++octet) {
        const vec4 low = weights_of(pieces[i], scales, 2 * octet);
        const vec4 high = weights_of(pieces[i], scales, 2 * octet + 1);
        staged[first + octet] = uvec4(pack_halves(low.xy), pack_halves(low.zw), pack_halves(high.xy), pack_halves(high.zw));
      }
    }
  }
}

// Masking the stride shows the compiler that rows are aligned.
Bounded layout_of(uint rows, uint columns, uint stride) {
  Bounded whole = createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV);
  return setTensorLayoutStrideNV(setTensorLayoutDimensionNV(whole, rows, columns), stride & ~7, 1);
}
tensorLayoutNV<2, kClamp> load_layout(uint rows, uint columns, uint stride) {
  tensorLayoutNV<2, kClamp> whole = createTensorLayoutNV(2, kClamp);
  return setTensorLayoutStrideNV(setTensorLayoutDimensionNV(whole, rows, columns), stride & ~7, 1);
}

float add_bias(const in uint row, const in uint column, const in float sum, const in uint first,
               const in uint last) {
  return sum + ConstFloats(params.epilogue.bias).at[min(first + column * kParts, last)];
}
float bound(const in uint row, const in uint column, const in float sum, const in float low,
            const in float high) {
  return bounded(sum, Bounds(low, high));
}
float gate(const in uint row, const in uint column, const in float sum, const in float up) {
  return activate(params.epilogue.activation, sum, up);
}

void main() {
  const Job job = find_job();
  if (job.rows <= 0) return;
  const Matrix matrix = params.matrix;
  const uint columns = matrix.columns;
  const uint matrix_rows = matrix.tiles * kTileRows;
  const uint first_row = job.first_row;
  const uint end_row = first_row + job.rows;
  const uint first_output = job.first_output / kParts;
  ConstHalves source = ConstHalves(params.source);
  ConstHalves weights = ConstHalves(tile_of(matrix, job.expert, 0));
  tensorLayoutNV<2, kClamp> input_layout = load_layout(end_row, columns, columns);
  tensorLayoutNV<2, kClamp> weight_layout = load_layout(matrix_rows / kParts, columns, kParts * columns);
  tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);

  Results(float) sums = Results(float)(0);
  Results(float) ups = Results(float)(0);
  if (kQuantized) {
    fetch(matrix, job, 0);
    uint start = 0;
    for (uint step = 0; step < columns / kDepth; ++step) {
      const uint column = step * kDepth;
      Inputs inputs;
      coopMatLoadTensorNV(inputs, source.at, 0, sliceTensorLayoutNV(input_layout, first_row, kRows, column, kDepth));
      stage(start);
      fetch(matrix, job, min(column + kDepth, columns - kDepth));
      barrier();
      Weights own;
      coopMatLoad(own, staged, start, kPitch, gl_CooperativeMatrixLayoutColumnMajor);
      sums = coopMatMulAdd(inputs, own, sums);
      if (kParts == 2) {
        coopMatLoad(own, staged, start + kWidth * kPitch, kPitch, gl_CooperativeMatrixLayoutColumnMajor);
        ups = coopMatMulAdd(inputs, own, ups);
      }
      if (kStages == 1) barrier();
      else start = kOutputs * kPitch - start;
    }
  } else {
#define STEP(column) { \
      Inputs inputs; \
      Weights own; \
      coopMatLoadTensorNV(inputs, source.at, 0, sliceTensorLayoutNV(input_layout, first_row, kRows, column, kDepth)); \
      coopMatLoadTensorNV(own, weights.at, 0, sliceTensorLayoutNV(weight_layout, first_output, kWidth, column, kDepth), transposed); \
      sums = coopMatMulAdd(inputs, own, sums); \
      if (kParts == 2) { \
        coopMatLoadTensorNV(own, weights.at, columns & ~7, sliceTensorLayoutNV(weight_layout, first_output, kWidth, column, kDepth), transposed); \
        ups = coopMatMulAdd(inputs, own, ups); \
      } }
    uint column = 0;
    for (uint step = 0; step < columns / (kDepth * kUnroll); ++step) {
      [[unroll]] for (uint i = 0; i < kUnroll; ++i) {
        STEP(column);
        column += kDepth;
      }
    }
    if (kUnroll > 1) for (; column < columns; column += kDepth) STEP(column);
  }

  const Destination to = params.epilogue.destinations[0];
  if (params.epilogue.bias != 0) {
    const uint first = job.expert * matrix_rows + job.first_output;
    const uint last = (job.expert + 1) * matrix_rows - 1;
    coopMatPerElementNV(sums, sums, add_bias, first, last);
    if (kParts == 2) coopMatPerElementNV(ups, ups, add_bias, first + 1, last);
  }
  if (kBounded) coopMatPerElementNV(sums, sums, bound, to.bounds.low, to.bounds.high);
  if (kParts == 2) {
    const Bounds up = params.epilogue.up_bounds;
    const Bounds activated = params.epilogue.activated_bounds;
    if (kBounded) coopMatPerElementNV(ups, ups, bound, up.low, up.high);
    coopMatPerElementNV(sums, sums, gate, ups);
    if (kBounded) coopMatPerElementNV(sums, sums, bound, activated.low, activated.high);
  } else if (params.epilogue.other.data != 0) {
    const Operand other = params.epilogue.other;
    Bounded place = sliceTensorLayoutNV(layout_of(end_row, to.width, params.epilogue.other_width), first_row, kRows, first_output, kWidth);
    const uint first = params.epilogue.other_column & ~7;
    if (other.f32) {
      coopMatLoadTensorNV(ups, ConstAlignedFloats(other.data).at, first, place);
    } else {
      Results(bfloat16_t) halves;
      coopMatLoadTensorNV(halves, ConstHalves(other.data).at, first, place);
      ups = Results(float)(halves);
    }
    if (kGate == kGatingOther) coopMatPerElementNV(sums, sums, gate, ups);
    else sums += ups;
  }
  Bounded place = sliceTensorLayoutNV(layout_of(end_row, to.width & ~7, to.width), first_row, kRows, first_output, kWidth);
  if (to.result.f32) coopMatStoreTensorNV(sums, AlignedFloats(to.result.data).at, 0, place);
  else coopMatStoreTensorNV(Results(bfloat16_t)(sums), Halves(to.result.data).at, 0, place);
}
