// Finishes the sums of four adjacent rows of a matrix, as `params.epilogue` says.
#ifndef QUERN_SHADERS_EPILOGUE_GLSL
#define QUERN_SHADERS_EPILOGUE_GLSL

layout(constant_id = 6) const int kGate = kUngated;
layout(constant_id = 7) const bool kBounded = false;
layout(constant_id = 8) const bool kRaggedResults = false;

// Where the four go, which is the same for every row of activations.
struct Outlet {
  Operand result;
  int width;
  int column;
  Bounds bounds;
  vec4 bias;
};

bool is_open(Outlet outlet) { return outlet.column < outlet.width; }

// `earlier_rows` are those of the experts before this one.
Outlet outlet_of(uint matrix_row, uint earlier_rows) {
  Destination to = params.epilogue.destinations[0];
  [[unroll]] for (int i = 1; i < kMostDestinations; ++i) {
    const Destination later = params.epilogue.destinations[i];
    if (kGate == kUngated && later.width > 0 && matrix_row >= later.first) to = later;
  }
  const int column = (int(matrix_row) - to.first) / (kGate == kGatedByPairs ? 2 : 1);
  Outlet outlet = Outlet(to.result, to.width, column, to.bounds, vec4(0));
  if (params.epilogue.bias != 0 && is_open(outlet))
    outlet.bias = ConstVec4s(params.epilogue.bias).at[(earlier_rows + matrix_row) / 4];
  return outlet;
}

bool has_other() { return kGate != kGatedByPairs && params.epilogue.other.data != 0; }

uint other_index(Outlet outlet, uint row) {
  return row * params.epilogue.other_width + params.epilogue.other_column + outlet.column;
}

vec4 load_other(Outlet outlet, uint row) {
  if (!has_other()) return vec4(0);
  return load_quad(params.epilogue.other, other_index(outlet, row), outlet.width - outlet.column,
                   kRaggedResults);
}

// The same in two halves. The first does no arithmetic on what it loads, so it need not wait.
uvec4 fetch_other(Outlet outlet, uint row) {
  if (kRaggedResults || !has_other()) return floatBitsToUint(load_other(outlet, row));
  const Operand other = params.epilogue.other;
  const uint pair = other_index(outlet, row) / (other.f32 ? 2 : 4);
  return uvec4(ConstUvec2s(other.data).at[pair], ConstUvec2s(other.data).at[pair + uint(other.f32)]);
}
vec4 widened_other(uvec4 bits) {
  return kRaggedResults || params.epilogue.other.f32 ? uintBitsToFloat(bits) : unpack_bf16(bits.xy);
}

float finish_pair(Outlet outlet, vec2 pair) {
  if (!kBounded) return activate(params.epilogue.activation, pair.x, pair.y);
  return bounded(activate(params.epilogue.activation, bounded(pair.x, outlet.bounds),
                          bounded(pair.y, params.epilogue.up_bounds)),
                 params.epilogue.activated_bounds);
}

void finish(Outlet outlet, uint row, vec4 sums, vec4 other) {
  const uint index = row * outlet.width + outlet.column;
  const int count = outlet.width - outlet.column;
  sums += outlet.bias;
  if (kGate == kGatedByPairs) {
    const vec2 results = vec2(finish_pair(outlet, sums.xy), finish_pair(outlet, sums.zw));
    if (kRaggedResults) store_quad(outlet.result, index, min(count, 2), true, results.xyxy);
    else store(outlet.result, index, results);
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (kBounded) sums[i] = bounded(sums[i], outlet.bounds);
    sums[i] = kGate == kGatingOther ? activate(params.epilogue.activation, sums[i], other[i])
                                    : sums[i] + other[i];
  }
  store_quad(outlet.result, index, count, kRaggedResults, sums);
}

#endif
