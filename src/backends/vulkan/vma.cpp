#define VMA_IMPLEMENTATION
#include "backends/vulkan/vma.h"
