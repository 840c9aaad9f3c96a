// The ops that give each output from one or two inputs.
#include "backends/cuda/kernels/rows.h"

#include "backends/cuda/kernels/heads.cuh"

namespace quern::cuda {
namespace {

constexpr int kThreads = 256;

// What a map knows of one output. Maps that look elsewhere ignore `x` and `y`.
struct Site {
  const MapParams& params;
  int64_t row;
  int column;
  float x;
  float y;

  QUERN_DEVICE float input(int64_t other_row, int other_column) const {
    return load(params.input, other_row * params.width + other_column);
  }
};

QUERN_DEVICE bool is_supplied(const MapParams& params, int64_t row) {
  return (params.step.supplied_ports[row] >> params.port & 1) != 0;
}

// What is read ahead from the output's place.
enum class Loads : uint8_t { nothing, both, supplied_or_input };

// A thread for each `Piece` columns.
template <float (*Map)(const Site&), int Piece, Loads Ahead>
__global__ void map_kernel(const __grid_constant__ MapParams params, uint64_t* stamp) {
  const unsigned pieces = params.width / Piece;
  const unsigned piece = blockIdx.x * kThreads + threadIdx.x;
  const int64_t row = piece / pieces;
  const int column = piece % pieces * Piece;
  const bool present = row < *params.rows.actual;
  await_inputs(stamp);
  if (!present) return;
  float x[Piece] = {};
  float y[Piece] = {};
  if constexpr (Ahead == Loads::supplied_or_input) {
    const Operand& source = is_supplied(params, row) ? params.second : params.input;
    if (source.data != nullptr) load(source, row * params.width + column, x);
  } else if constexpr (Ahead == Loads::both) {
    load(params.input, row * params.width + column, x);
    if (params.second.data != nullptr)
      load(params.second, row * params.second_width + params.second_column + column, y);
  }
#pragma unroll
  for (int i = 0; i < Piece; ++i) x[i] = Map({params, row, column + i, x[i], y[i]});
  store(params.output, row * params.width + column, x);
}

template <float (*Map)(const Site&), Loads Ahead = Loads::both>
void map_rows(const Launch& launch, const MapParams& params) {
  constexpr int kWide = 8;
  const bool wide = (params.width | params.second_width | params.second_column) % kWide == 0;
  const int64_t pieces = int64_t{params.rows.capacity} * params.width / (wide ? kWide : 1);
  launch_kernel(launch, wide ? map_kernel<Map, kWide, Ahead> : map_kernel<Map, 1, Ahead>,
                ceil_div<int64_t>(pieces, kThreads), kThreads, 0, params);
}

QUERN_DEVICE float scaled(const Site& at) {
  return clamp(at.params.factor * at.x, at.params.bounds);
}
QUERN_DEVICE float capped(const Site& at) {
  return at.params.cap * tanhf(at.params.factor * at.x / at.params.cap);
}
QUERN_DEVICE float added(const Site& at) {
  return at.params.factor * (at.x + at.y);
}
QUERN_DEVICE float multiplied(const Site& at) {
  return at.x * at.y;
}
QUERN_DEVICE float modulated(const Site& at) {
  return at.x * (at.params.form == Modulation::Form::tanh ? tanhf(at.y) : 1 + at.y);
}
QUERN_DEVICE float activated(const Site& at) {
  return activate(at.params.activation, at.x, at.y);
}

QUERN_DEVICE float applied(const Site& at) {
  const float x = at.x;
  switch (at.params.function) {
    case Function::relu: return x < 0 ? 0 : x;
    case Function::silu: return silu(x);
    case Function::sigmoid: return __fdividef(1, 1 + fast_exp2(-kLog2E * x));
    case Function::tanh: return tanhf(x);
    default: return x * normcdff(x);
  }
}

QUERN_DEVICE float transformed(const Site& at) {
  const int index = at.column % at.params.run;
  return at.params.gain[index] * at.x + (at.params.bias != nullptr ? at.params.bias[index] : 0);
}

QUERN_DEVICE float narrowed(const Site& at) {
  return at.input(at.params.rows.token(at.row), at.column);
}

QUERN_DEVICE float supplied_byte(const Site& at) {
  const MapParams& params = at.params;
  if (!is_supplied(params, at.row))
    return params.input.data != nullptr ? at.input(at.row, at.column) : 0;
  return static_cast<const uint8_t*>(params.second.data)[at.row * params.width + at.column];
}

QUERN_DEVICE float turned(const Site& at) {
  const MapParams& params = at.params;
  const int half = params.run / 2;
  const int pair = at.column % half;
  const bool second = at.column % params.run >= half;
  const int first = second ? at.column - half : at.column;
  const int token = params.rows.token(at.row);
  const Place place(params.rope, params.step, token, params.step.position(token));
  const float2 result = rotated({at.input(at.row, first), at.input(at.row, first + half)},
                                place.rotation(params.rope, pair, params.rope.frequencies[pair]));
  return second ? result.y : result.x;
}

}  // namespace

void rotate(const Launch& launch, const MapParams& params) {
  map_rows<turned, Loads::nothing>(launch, params);
}
void activate(const Launch& launch, const MapParams& params) {
  map_rows<activated>(launch, params);
}
void apply(const Launch& launch, const MapParams& params) {
  map_rows<applied>(launch, params);
}
void affine(const Launch& launch, const MapParams& params) {
  map_rows<transformed>(launch, params);
}
void add(const Launch& launch, const MapParams& params) {
  map_rows<added>(launch, params);
}
void multiply(const Launch& launch, const MapParams& params) {
  map_rows<multiplied>(launch, params);
}
void modulate(const Launch& launch, const MapParams& params) {
  map_rows<modulated>(launch, params);
}
void scale(const Launch& launch, const MapParams& params) {
  map_rows<scaled>(launch, params);
}
void soft_cap(const Launch& launch, const MapParams& params) {
  map_rows<capped>(launch, params);
}
void narrow(const Launch& launch, const MapParams& params) {
  map_rows<narrowed, Loads::nothing>(launch, params);
}
void supply(const Launch& launch, const MapParams& params) {
  if (params.second.f32) return map_rows<scaled, Loads::supplied_or_input>(launch, params);
  map_rows<supplied_byte, Loads::nothing>(launch, params);
}

}  // namespace quern::cuda
