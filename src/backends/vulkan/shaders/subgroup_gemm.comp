#version 460
// A tiled product with subgroups' cooperative matrices, in bf16 or in f16. While one step is
// multiplied from shared memory, the next waits in registers.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#ifdef BF16
#extension GL_EXT_bfloat16 : require
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#include "backends/vulkan/shaders/gemm.glsl"

layout(constant_id = 15) const uint kStages = 1;
layout(constant_id = 16) const uint kAcross = 1;  // subgroups side by side
layout(constant_id = 17) const uint kM = 16;
layout(constant_id = 18) const uint kN = 16;
layout(constant_id = 19) const uint kK = 16;

const uint kOctets = kDepth / 8;
const uint kPitch = kOctets + 1;  // of a staged row, padded against conflicts between banks
const uint kStageSize = (kRows + kOutputs) * kPitch;
const uint kOctetLoads = (kRows * kOctets + kThreads - 1) / kThreads;

// A subgroup's share of the job.
const uint kOwnRows = kRows / (kSubgroups / kAcross);
const uint kOwnOutputs = kOutputs / kAcross;
const uint kDown = kOwnRows / kM;
const uint kAlong = kOwnOutputs / kN;
const uint kSumPitch = kOwnOutputs / 4 + 1;
const uint kSumsSize = kSubgroups * kM * kSumPitch;

// Each stage is the inputs and then the weights. At the end, the sums pass through.
shared uvec4 staged[kStages * kStageSize > kSumsSize ? kStages * kStageSize : kSumsSize];

#ifdef BF16
#define Half bfloat16_t
const uint kHalfForm = kBf16;

uint pack_halves(vec2 values) { return pack32(bfloat16BitsToUintEXT(bf16vec2(values))); }
uvec4 to_halves(uvec4 octet, uint row) { return octet; }
void find_factors(Job job) {}
float factor_of(uint row) { return 1; }
#else
#define Half float16_t
const uint kHalfForm = kF16;

// Powers of two that bring each row's largest magnitude to under 2^15.
shared float factors[kRows];

uint pack_halves(vec2 values) { return packHalf2x16(values); }

uvec4 to_halves(uvec4 octet, uint row) {
  [[unroll]] for (uint i = 0; i < 4; ++i) octet[i] = pack_halves(unpack_bf16(octet[i]) * factors[row]);
  return octet;
}

float peak_of(Job job, uint row) {
  ConstFloats peaks = ConstFloats(params.peaks);
  if (!kWindowed) return peaks.at[job.first_row + min(row, job.rows - 1)];
  float peak = 0;
  for (uint tap = 0; tap < params.windows.taps * params.windows.taps; ++tap) {
    const int pixel = pixel_of(params.windows, origin_of(job, row), tap);
    if (pixel >= 0) peak = max(peak, peaks.at[pixel]);
  }
  return peak;
}

void find_factors(Job job) {
  for (uint row = thread_id; row < kRows; row += kThreads) {
    const int exponent = int(floatBitsToUint(peak_of(job, row)) >> 23) - 127;
    factors[row] = intBitsToFloat(127 + min(14 - exponent, 100) << 23);
  }
  barrier();
}

float factor_of(uint row) { return factors[row]; }
#endif

#define Inputs coopmat<Half, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Weights coopmat<Half, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

ivec2 origins[kOctetLoads];
uvec4 octets[kOctetLoads];
Piece pieces[kPieceLoads];
Sums sums[kDown * kAlong];

uint row_of_octet(uint load) { return (load * kThreads + thread_id) / kOctets; }
bool is_octet(uint load) { return kRows * kOctets % kThreads == 0 || row_of_octet(load) < kRows; }

void fetch(Job job, uint column) {
  [[unroll]] for (uint i = 0; i < kPieceLoads; ++i) {
    const uint item = i * kThreads + thread_id;
    if (is_piece(item)) pieces[i] = load_piece(job, item, column);
  }
  [[unroll]] for (uint i = 0; i < kOctetLoads; ++i) {
    if (is_octet(i)) octets[i] = load_octet(origins[i], column + thread_id % kOctets * 8);
  }
}

void stage_piece(Piece piece, uint first) {
  if (!kQuantized && kForm == kHalfForm) {
    staged[first] = piece.low;
    return;
  }
  const Scales scales = scales_of(piece);
  [[unroll]] for (uint octet = 0; octet < kPieceQuads / 2; ++octet) {
    const vec4 low = weights_of(piece, scales, 2 * octet);
    const vec4 high = weights_of(piece, scales, 2 * octet + 1);
    staged[first + octet] = uvec4(pack_halves(low.xy), pack_halves(low.zw), pack_halves(high.xy),
                                  pack_halves(high.zw));
  }
}

void stage(uint start) {
  [[unroll]] for (uint i = 0; i < kPieceLoads; ++i) {
    const uint item = i * kThreads + thread_id;
    if (is_piece(item)) {
      stage_piece(pieces[i], start + (kRows + output_of_piece(item)) * kPitch +
                                 place_of_piece(item) * (kPieceColumns / 8));
    }
  }
  [[unroll]] for (uint i = 0; i < kOctetLoads; ++i) {
    const uint row = row_of_octet(i);
    if (is_octet(i)) staged[start + row * kPitch + thread_id % kOctets] = to_halves(octets[i], row);
  }
}

void multiply(uint start, uint first_row, uint first_output) {
  [[unroll]] for (uint step = 0; step < kDepth / kK; ++step) {
    const uint first = start + step * (kK / 8);
    Weights weights[kAlong];
    [[unroll]] for (uint n = 0; n < kAlong; ++n) {
      coopMatLoad(weights[n], staged, first + (kRows + first_output + n * kN) * kPitch, kPitch,
                  gl_CooperativeMatrixLayoutColumnMajor);
    }
    [[unroll]] for (uint m = 0; m < kDown; ++m) {
      Inputs inputs;
      coopMatLoad(inputs, staged, first + (first_row + m * kM) * kPitch, kPitch,
                  gl_CooperativeMatrixLayoutRowMajor);
      [[unroll]] for (uint n = 0; n < kAlong; ++n)
        sums[m * kAlong + n] = coopMatMulAdd(inputs, weights[n], sums[m * kAlong + n]);
    }
  }
}

// Which thread holds which sum is the driver's secret, so each subgroup lays out kM rows at a time.
void finish_all(Job job, uint first_row, uint first_output) {
  const uint kQuads = kOwnOutputs / 4;
  const uint kLanesAlong = kQuads < kSubgroupSize ? kQuads : kSubgroupSize;
  const uint kLanesDown = kSubgroupSize / kLanesAlong;
  const uint start = gl_SubgroupID * kM * kSumPitch;
  Outlet outlets[kQuads / kLanesAlong];
  [[unroll]] for (uint i = 0; i < kQuads / kLanesAlong; ++i) {
    const uint quad = i * kLanesAlong + gl_SubgroupInvocationID % kLanesAlong;
    outlets[i] = outlet_of(job, first_output + quad * 4);
  }
  [[unroll]] for (uint m = 0; m < kDown; ++m) {
    [[unroll]] for (uint n = 0; n < kAlong; ++n) {
      coopMatStore(sums[m * kAlong + n], staged, start + n * (kN / 4), kSumPitch,
                   gl_CooperativeMatrixLayoutRowMajor);
    }
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < kQuads / kLanesAlong; ++i) {
      const uint quad = i * kLanesAlong + gl_SubgroupInvocationID % kLanesAlong;
      for (uint line = gl_SubgroupInvocationID / kLanesAlong; line < kM; line += kLanesDown) {
        const uint row = first_row + m * kM + line;
        if (row >= job.rows || !is_open(outlets[i])) break;
        const vec4 values = uintBitsToFloat(staged[start + line * kSumPitch + quad]);
        finish(outlets[i], job.first_result + row, values / factor_of(row),
               load_other(outlets[i], job.first_result + row));
      }
    }
    subgroupBarrier();
  }
}

void main() {
  const Job job = find_job();
  if (job.rows <= 0) return;
  const uint first_row = gl_SubgroupID / kAcross * kOwnRows;
  const uint first_output = gl_SubgroupID % kAcross * kOwnOutputs;
  [[unroll]] for (uint i = 0; i < kOctetLoads; ++i) origins[i] = origin_of(job, row_of_octet(i));
  [[unroll]] for (uint i = 0; i < kDown * kAlong; ++i) sums[i] = Sums(0);

  fetch(job, job.first_column);
  find_factors(job);
  uint start = 0;
  for (uint column = job.first_column; column < job.end_column; column += kDepth) {
    stage(start);
    if (column + kDepth < job.end_column) fetch(job, column + kDepth);
    barrier();
    if (first_row < job.rows) multiply(start, first_row, first_output);
    if (kStages == 1) barrier();
    else start = kStageSize - start;
  }
  if (kStages > 1) barrier();
  finish_all(job, first_row, first_output);
}
