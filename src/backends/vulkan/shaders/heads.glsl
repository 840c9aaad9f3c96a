// What the attention shaders share: the cache, the window, and the norm and rotation of a head.
#ifndef QUERN_SHADERS_HEADS_GLSL
#define QUERN_SHADERS_HEADS_GLSL

#include "backends/vulkan/shaders/attention.h"
#include "backends/vulkan/shaders/team.glsl"

PARAMETERS(AttentionParams);

#include "backends/vulkan/shaders/rope.glsl"
#include "backends/vulkan/shaders/step.glsl"

layout(constant_id = 0) const uint kHead = 64;  // padded
layout(constant_id = 1) const bool kAnyF32Input = false;
const uint kChunks = kHead / 8;  // a chunk is a uvec4

// Scores are in units of log 2. A row's weights are exp2(score - reference), where the reference
// is an earlier score. It need not be the highest, since bf16 and f32 reach so far, and is raised
// only for a score that passes it by kSlack. So the sums are hardly ever rescaled.
const float kLog2E = 1.44269504;
const float kSlack = 20;
const float kNoReference = -1e30;

// A row's first reference is its sink, if it has one.
float first_reference(uint head) { return kLog2E * float_or(params.sinks, head, kNoReference); }

// The first and the last position that a token sees.
ivec2 keys_seen(Span span, int token) {
  const int last = max(token + min(params.ahead, span.first_row + span.count - 1 - token),
                       int_or(params.step.block_ends, token, token));
  return ivec2(max(position_in(span, token) - params.behind, 0), position_in(span, last));
}

int origin_of(int span) { return ConstInts(params.step.origins).at[span]; }

int page_of(int origin, int position) {
  return ConstInts(params.step.pages).at[origin + int(uint(position) / kPageSize)];
}

// In bytes from the start of the keys or of the values.
uint64_t cache_offset(int page, uint kv_head, int position) {
  const uint slot = (page * params.kv_heads + kv_head) * kPageSize + uint(position) % kPageSize;
  return uint64_t(slot) * (2 * kHead);
}

// A team of kChunks threads holds a head. Each has four columns from both halves, which turn
// together; those that are left over have the padding.
struct Halves {
  vec4 low;
  vec4 high;
};

bool holds_padding() { return 8 * (thread_rank % kChunks) >= params.head_size; }

// In units of four columns.
uvec2 own_quads() {
  const uint lane = thread_rank % kChunks;
  return holds_padding() ? 2 * lane + uvec2(0, 1) : lane + uvec2(0, params.head_size / 8);
}

Halves load_halves(Operand from, uint first) {
  const uvec2 at = first + (holds_padding() ? uvec2(0) : 4 * own_quads());
  return Halves(load4(from, at.x), load4(from, at.y));
}

Halves load_head(uint kind, int row, uint head) {
  const Operand source = params.inputs[kind].source;
  return load_halves(Operand(source.data, kAnyF32Input && source.f32),
                     (row * params.inputs[kind].heads + head) * params.head_size);
}

void store_head(Address to, Halves head) {
  Uvec2s(to).at[own_quads().x] = pack_bf16(head.low);
  Uvec2s(to).at[own_quads().y] = pack_bf16(head.high);
}

struct Transform {
  Halves gains;
  Turns turns;
};

Transform transform_of(uint kind, int token, int position) {
  Transform transform = Transform(Halves(vec4(1), vec4(1)), Turns(vec4(1), vec4(0)));
  if (params.inputs[kind].gain != 0)
    transform.gains = load_halves(Operand(params.inputs[kind].gain, true), 0);
  const RopeParams rope = params.inputs[kind].rope;
  const uint quad = holds_padding() ? 0 : own_quads().x;
  if (rope.frequencies != 0) {
    transform.turns =
        turns_of(rope, token, position, 4 * quad, ConstVec4s(rope.frequencies).at[quad]);
  }
  return transform;
}

// All the workgroup's threads must call it.
Halves transformed(uint kind, Transform transform, Halves head) {
  if (holds_padding()) head = Halves(vec4(0), vec4(0));
  const float energy = team_sum(dot(head.low, head.low) + dot(head.high, head.high), kChunks);
  const float scale = params.inputs[kind].gain == 0 || holds_padding()
                          ? 1
                          : inversesqrt(energy / params.head_size + params.inputs[kind].epsilon);
  const vec4 low = head.low * scale * transform.gains.low;
  const vec4 high = head.high * scale * transform.gains.high;
  const Turns turns = transform.turns;
  return Halves(low * turns.cosines - high * turns.sines, high * turns.cosines + low * turns.sines);
}

#endif
