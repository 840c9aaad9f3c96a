// The start of every header that is both C++ and GLSL. Such a header declares constants, and
// structs of `int`, `uint`, `float`, `Bool`, `Address` and other such structs, which both languages
// lay out alike. GLSL has no `#pragma once`, and no default values for members.
#ifndef QUERN_SHADERS_SHARED_H
#define QUERN_SHADERS_SHARED_H

#ifdef __cplusplus
#include <cstdint>

#include "backends/gpu/step.h"
#include "graph/ops.h"

#define QUERN_BEGIN_SHARED namespace quern::vulkan {
#define QUERN_END_SHARED }

namespace quern::vulkan {
using uint = uint32_t;
using Bool = uint32_t;
using Address = const void*;
}  // namespace quern::vulkan
#else
#define QUERN_BEGIN_SHARED
#define QUERN_END_SHARED
#define Bool bool
#define Address uint64_t

#include "backends/vulkan/shaders/graph.glsl"
#endif

QUERN_BEGIN_SHARED

/// Rows of activations, without gaps.
struct Operand {
  Address data;
  Bool f32;  // otherwise bf16
};

/// A number of rows that is known only on the device, so that a recorded dispatch serves any batch.
struct RowCount {
  Address actual;  // an int; null when there are always `capacity`
  Address tokens;  // that the rows belong to; null when each token has one
  int capacity;
};

QUERN_END_SHARED

#endif
