#version 460
// The ops that make each element from one or two others.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/rows.h"

PARAMETERS(MapParams);

#include "backends/vulkan/shaders/pieces.glsl"
#include "backends/vulkan/shaders/rope.glsl"
#include "backends/vulkan/shaders/step.glsl"

layout(constant_id = 2) const uint kMap = kMapScale;

vec4 source(uint row, uint column) {
  return load_piece(operand_at(params.source.data, 0, uint64_t(row) * params.width), column);
}

vec4 second(uint row, uint column) {
  return load_piece(operand_at(params.second.data, 1, uint64_t(row) * params.second_width),
                    params.second_column + column);
}

vec4 logistic(vec4 x) { return 1 / (1 + exp(-x)); }

// The tail of the normal distribution is from Abramowitz and Stegun's 7.1.26, good to 1e-7.
vec4 gelu(vec4 x) {
  const vec4 z = abs(x) * 0.70710678;
  const vec4 t = 1 / (1 + 0.3275911 * z);
  const vec4 series =
      0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
  const vec4 tail = t * series * exp(-z * z) / 2;
  return x * mix(1 - tail, tail, lessThan(x, vec4(0)));
}

vec4 affine(vec4 x, uint column) {
  return x * load_piece(params.gain, column) + piece_or_zeros(params.bias, column);
}

vec4 rotate(vec4 x, uint row, uint column) {
  const uint pairs = params.run / 2;
  const uint pair = column % pairs;
  const int token = token_of(params.rows, int(row));
  const Turns turns = turns_of(params.rope, token, position_of(token), pair,
                               load_piece(params.rope.frequencies, pair));
  const bool leads = column % params.run < pairs;
  const vec4 partner = source(row, leads ? column + pairs : column - pairs);
  return x * turns.cosines + (leads ? -partner : partner) * turns.sines;
}

vec4 gated(vec4 gate, vec4 up) {
  [[unroll]] for (int i = 0; i < 4; ++i) gate[i] = activate(params.activation, gate[i], up[i]);
  return gate;
}

vec4 supply(uint row, uint column) {
  if ((ConstInts(params.step.supplied_ports).at[row] >> params.port & 1) == 0)
    return params.source.data == 0 ? vec4(0) : source(row, column);
  if (params.second.f32) return second(row, column);
  const Address bytes = params.second.data + uint64_t(row) * params.width + column;
  return kPiece == 4 ? vec4(unpack8(ConstUints(bytes).at[0])) : vec4(ConstBytes(bytes).at[0]);
}

vec4 enlarge(uint pixel, uint channel) {
  const uint line = 2 * params.run;
  return source(pixel / line / 2 * params.run + pixel % line / 2, channel);
}

vec4 mapped(uint row, uint column) {
  if (kMap == kMapNarrow) return source(token_of(params.rows, int(row)), column);
  if (kMap == kMapSupply) return supply(row, column);
  if (kMap == kMapEnlarge) return enlarge(row, column);
  vec4 x = source(row, column);
  if (kMap == kMapCentre || kMap == kMapCentreSilu) x = affine(x - second(0, column), column);
  switch (kMap) {
    case kMapRelu: return bounded(x, Bounds(0, kInfinity));
    case kMapCentreSilu:
    case kMapSilu: return x * logistic(x);
    case kMapSigmoid: return logistic(x);
    case kMapTanh: return safe_tanh(x);
    case kMapGelu: return gelu(x);
    case kMapScale: return bounded(params.factor * x, params.bounds);
    case kMapSoftCap: return params.cap * safe_tanh(params.factor * x / params.cap);
    case kMapAffine: return affine(x, column % params.run);
    case kMapRotate: return rotate(x, row, column);
    case kMapActivate: return gated(x, second(row, column));
    case kMapMultiply: return x * second(row, column);
    case kMapAdd: return params.factor * (x + second(row, column));
    case kMapModulateOnePlus: return x * (1 + second(0, column));
    case kMapModulateTanh: return x * safe_tanh(second(0, column));
  }
  return x;
}

void main() {
  const uint row_pieces = params.width / kPiece;
  const uint count = row_count(params.rows) * row_pieces;
  const uint first = group_id.x * kThreads * kMapThreadPieces + thread_id;
  if (first >= count) return;
  vec4 pieces[kMapThreadPieces];
  [[unroll]] for (uint i = 0; i < kMapThreadPieces; ++i) {
    const uint index = min(first + i * kThreads, count - 1);
    pieces[i] = mapped(index / row_pieces, index % row_pieces * kPiece);
  }
  const Operand result = operand_at(params.result.data, 2, uint64_t(first) * kPiece);
  [[unroll]] for (uint i = 0; i < kMapThreadPieces; ++i) {
    if (first + i * kThreads < count) store_piece(result, i * kThreads * kPiece, pieces[i]);
  }
}
