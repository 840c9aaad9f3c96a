// What every shader includes first: its parameters, its place in the grid, and memory.
#ifndef QUERN_SHADERS_COMMON_GLSL
#define QUERN_SHADERS_COMMON_GLSL

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

#include "backends/vulkan/shaders/shared.h"

// Pipelines sets these four. Every subgroup is full.
layout(local_size_x_id = 100) in;
layout(constant_id = 101) const uint kThreads = 64;
layout(constant_id = 102) const uint kSubgroupSize = 32;
layout(constant_id = 103) const bool kLavapipe = false;
const uint kSubgroups = kThreads / kSubgroupSize;

layout(push_constant) uniform Launch {
  uvec3 first_group;
  Address readable;  // any 16 aligned bytes that may be loaded
} launch;

// Declares `params` to be the struct that the host gave to the Dispatch.
#define PARAMETERS(Type) layout(std430, binding = 0) uniform Block { Type params; }

// A long grid is run in parts, so gl_WorkGroupID and gl_NumWorkGroups would mislead.
#define group_id (gl_WorkGroupID + launch.first_group)
#define thread_id gl_LocalInvocationID.x

// Declares views of an address as an array: `Name(address).at[i]`, and ConstName for memory that
// the dispatch does not write.
#define ARRAY(Name, Element, alignment) \
  layout(buffer_reference, std430, buffer_reference_align = alignment) buffer Name { \
    Element at[]; \
  }; \
  layout(buffer_reference, std430, buffer_reference_align = alignment) readonly \
  buffer Const##Name { \
    Element at[]; \
  }

ARRAY(Bytes, uint8_t, 1);
ARRAY(Shorts, uint16_t, 2);
ARRAY(Ints, int, 4);
ARRAY(Uints, uint, 4);
ARRAY(Uvec2s, uvec2, 8);
ARRAY(Uvec4s, uvec4, 16);
ARRAY(Floats, float, 4);
ARRAY(Vec2s, vec2, 8);
ARRAY(Vec4s, vec4, 16);
ARRAY(Spans, Span, 4);

#define kInfinity uintBitsToFloat(0x7f800000u)

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

float from_bf16(uint bits) { return uintBitsToFloat(bits << 16); }
vec2 unpack_bf16(uint pair) { return uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u)); }
vec4 unpack_bf16(uvec2 pairs) { return vec4(unpack_bf16(pairs.x), unpack_bf16(pairs.y)); }

bool is_nan(float value) { return (floatBitsToUint(value) & 0x7fffffffu) > 0x7f800000u; }

// Rounds to nearest, ties to even, and keeps a NaN.
uint to_bf16(float value) {
  const uint bits = floatBitsToUint(value);
  return is_nan(value) ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}
uint pack_bf16(vec2 values) { return to_bf16(values.x) | to_bf16(values.y) << 16; }
uvec2 pack_bf16(vec4 values) { return uvec2(pack_bf16(values.xy), pack_bf16(values.zw)); }

// `index` counts elements, and is a multiple of as many as are moved.
float load(Operand from, uint index) {
  return from.f32 ? ConstFloats(from.data).at[index]
                  : from_bf16(uint(ConstShorts(from.data).at[index]));
}
vec4 load4(Operand from, uint index) {
  return from.f32 ? ConstVec4s(from.data).at[index / 4]
                  : unpack_bf16(ConstUvec2s(from.data).at[index / 4]);
}
void store(Operand to, uint index, float value) {
  if (to.f32) Floats(to.data).at[index] = value;
  else Shorts(to.data).at[index] = uint16_t(to_bf16(value));
}
void store(Operand to, uint index, vec2 values) {
  if (to.f32) Vec2s(to.data).at[index / 2] = values;
  else Uints(to.data).at[index / 2] = pack_bf16(values);
}
void store(Operand to, uint index, vec4 values) {
  if (to.f32) Vec4s(to.data).at[index / 4] = values;
  else Uvec2s(to.data).at[index / 4] = pack_bf16(values);
}

// Element `index` of an array that may be null. lavapipe does not keep a load behind its branch
// when all threads share the address, so there it must be a good one either way.
int int_or(Address array, int index, int otherwise) {
  if (!kLavapipe && array == 0) return otherwise;
  const int value = ConstInts(array == 0 ? launch.readable : array + 4 * index).at[0];
  return array == 0 ? otherwise : value;
}
float float_or(Address array, uint index, float otherwise) {
  return intBitsToFloat(int_or(array, int(index), floatBitsToInt(otherwise)));
}

int row_count(RowCount rows) { return int_or(rows.actual, 0, rows.capacity); }
int token_of(RowCount rows, int row) { return int_or(rows.tokens, row, row); }

// Unlike GLSL's clamp, it keeps a NaN. A driver may turn any comparison of floats into that.
float bounded(float value, Bounds bounds) {
  return is_nan(value) ? value : clamp(value, bounds.low, bounds.high);
}

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

float activate(Glu glu, float gate, float up) {
  const float g = gate > glu.limit ? glu.limit : gate;
  return g * sigmoid(glu.sharpness * (g + glu.cubic * g * g * g)) *
         (bounded(up, Bounds(-glu.limit, glu.limit)) + glu.up_offset);
}

#endif
