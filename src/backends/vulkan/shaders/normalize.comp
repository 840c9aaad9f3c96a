#version 460
// A branch's norm, its sum with the stream and the next norm, in one pass. A team takes each run.
#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/numbers.glsl"
#include "backends/vulkan/shaders/pieces.glsl"
#include "backends/vulkan/shaders/rows.h"
#include "backends/vulkan/shaders/team.glsl"

PARAMETERS(NormalizeParams);

layout(constant_id = 2) const uint kTeam = 1;
layout(constant_id = 3) const uint kEach = 1;  // pieces for a thread
layout(constant_id = 4) const uint kForm = kRmsNorm;
layout(constant_id = 5) const uint kNextForm = kNoNorm;
layout(constant_id = 6) const bool kHasLeft = false;

vec4 pieces[kEach];

uint column_of(uint piece) { return (piece * kTeam + thread_rank % kTeam) * kPiece; }
bool in_run(uint piece) { return column_of(piece) < params.run; }
// Pieces past the end repeat the last one, so that no load needs a branch.
uint read_column(uint piece) { return min(column_of(piece), params.run - kPiece); }

vec4 gain_of(NormParams norm, const uint form, uint piece) {
  if (form == kNoNorm) return vec4(1);
  const vec4 gain = load_piece(norm.gain, read_column(piece));
  if (form != kOnePlusNorm && form != kTanhNorm) return gain;
  const vec4 factors = load_piece(norm.modulation, read_column(piece));
  return gain * (form == kTanhNorm ? safe_tanh(factors) : 1 + factors);
}

float mean_of(const bool squares) {
  vec4 sums = vec4(0);
  [[unroll]] for (uint i = 0; i < kEach; ++i) {
    if (in_run(i)) sums += squares ? pieces[i] * pieces[i] : pieces[i];
  }
  return team_sum(kPiece == 4 ? dot(sums, vec4(1)) : sums.x, kTeam) / params.run;
}

// Gives the factor that normalizes the pieces, which a layer norm first centres.
float scale_of(const uint form, float epsilon) {
  if (form == kNoNorm) return 1;
  if (form == kLayerNorm) {
    const float mean = mean_of(false);
    [[unroll]] for (uint i = 0; i < kEach; ++i) pieces[i] -= mean;
  }
  return inversesqrt(mean_of(true) + epsilon);
}

void store_pieces(Operand to, const bool is_last) {
  [[unroll]] for (uint i = 0; i < kEach; ++i) {
    if (in_run(i))
      store_piece(to, column_of(i), is_last ? bounded(pieces[i], params.bounds) : pieces[i]);
  }
}

void main() {
  const uint runs = row_count(params.rows) * params.runs;
  const uint first_run = group_id.x * (kThreads / kTeam);
  if (first_run >= runs) return;
  const uint run = first_run + thread_rank / kTeam;
  const uint64_t start = uint64_t(min(run, runs - 1)) * params.run;

  // Everything is fetched at once, since a step of one row has nothing else to hide the wait.
  vec4 left[kEach];
  vec4 gains[kEach];
  vec4 next_gains[kEach];
  [[unroll]] for (uint i = 0; i < kEach; ++i) {
    if (kHasLeft) left[i] = load_piece(operand_at(params.left.data, 0, start), read_column(i));
    pieces[i] = load_piece(operand_at(params.right.data, 1, start), read_column(i));
    gains[i] = gain_of(params.norm, kForm, i);
    next_gains[i] = gain_of(params.next, kNextForm, i);
  }

  const float scale = scale_of(kForm, params.norm.epsilon);
  [[unroll]] for (uint i = 0; i < kEach; ++i) {
    pieces[i] = pieces[i] * scale * gains[i];
    if (kForm == kLayerNorm) pieces[i] += piece_or_zeros(params.norm.bias, read_column(i));
    if (kHasLeft) pieces[i] = params.factor * (left[i] + pieces[i]);
  }
  if (run < runs) store_pieces(operand_at(params.sum.data, 2, start), kNextForm == kNoNorm);
  if (kNextForm == kNoNorm) return;

  const float next_scale = scale_of(kNextForm, params.next.epsilon);
  [[unroll]] for (uint i = 0; i < kEach; ++i) pieces[i] = pieces[i] * next_scale * next_gains[i];
  if (run < runs) store_pieces(operand_at(params.next_result.data, 3, start), true);
}
