// How far its place turns a token's pairs of columns.
#ifndef QUERN_SHADERS_ROPE_GLSL
#define QUERN_SHADERS_ROPE_GLSL

#include "backends/vulkan/shaders/numbers.glsl"

struct Turns {
  vec4 cosines;
  vec4 sines;
};

// For the four pairs from `first_pair` on, whose frequencies are given.
Turns turns_of(RopeParams rope, int token, int position, uint first_pair, vec4 frequencies) {
  vec4 angles;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const int pair = int(first_pair) + i;
    const int axis = int(pair >= rope.first_axis_end) + int(pair >= rope.second_axis_end);
    const int place = int_or(rope.coordinates, token * kAxes + axis, position);
    angles[i] = reduced_angle(float(place) * frequencies[i]);
  }
  return Turns(rope.magnitude * cos(angles), rope.magnitude * sin(angles));
}

#endif
