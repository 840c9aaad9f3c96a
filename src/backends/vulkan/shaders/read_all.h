#ifndef QUERN_SHADERS_READ_ALL_H
#define QUERN_SHADERS_READ_ALL_H

#include "backends/vulkan/shaders/shared.h"

QUERN_BEGIN_SHARED

const int kReadAllThreadBytes = 256;

struct ReadAllParams {
  Address data;
};

QUERN_END_SHARED

#endif
