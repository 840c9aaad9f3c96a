#ifndef QUERN_SHADERS_ROPE_H
#define QUERN_SHADERS_ROPE_H

#include "backends/vulkan/shaders/shared.h"

QUERN_BEGIN_SHARED

struct RopeParams {
  Address frequencies;  // null for no rotation
  Address coordinates;  // null to turn by position
  float magnitude;
  int first_axis_end;
  int second_axis_end;
};

QUERN_END_SHARED

#endif
