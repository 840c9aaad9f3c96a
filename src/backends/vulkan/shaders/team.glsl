// A team is a power of two of neighbouring threads. It may be smaller or larger than a subgroup.
#ifndef QUERN_SHADERS_TEAM_GLSL
#define QUERN_SHADERS_TEAM_GLSL

#include "backends/vulkan/shaders/reduce.glsl"

// Unlike thread_id, it is sure to follow the subgroups.
#define thread_rank (gl_SubgroupID * kSubgroupSize + gl_SubgroupInvocationID)

// All the workgroup's threads must call it, and each gets its team's sum.
float team_sum(float value, const uint size) {
  [[unroll]] for (uint apart = 1; apart < min(size, kSubgroupSize); apart *= 2)
    value += subgroupShuffleXor(value, apart);
  if (size <= kSubgroupSize) return value;
  share_result(value);
  const uint subgroups = size / kSubgroupSize;
  value = 0;
  [[unroll]] for (uint i = 0; i < subgroups; ++i)
    value += subgroup_results[thread_rank / size * subgroups + i];
  return value;
}

#endif
