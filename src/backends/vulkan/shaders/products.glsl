// What every shader that reads or serves a matrix includes first.
#ifndef QUERN_SHADERS_PRODUCTS_GLSL
#define QUERN_SHADERS_PRODUCTS_GLSL

#include "backends/vulkan/shaders/common.glsl"
#include "backends/vulkan/shaders/products.h"

ARRAY(Choices, Choice, 4);
ARRAY(RowBlocks, RowBlock, 4);

// Four adjacent columns of a row. Where rows are `ragged`, a quad need not be aligned, and only
// `count` of its columns exist.
vec4 load_quad(Operand from, uint index, int count, bool ragged) {
  if (!ragged) return load4(from, index);
  vec4 values = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (i < count) values[i] = load(from, index + i);
  }
  return values;
}

void store_quad(Operand to, uint index, int count, bool ragged, vec4 values) {
  if (!ragged) {
    store(to, index, values);
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (i < count) store(to, index + i, values[i]);
  }
}

#endif
