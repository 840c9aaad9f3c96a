// Reductions over a workgroup, for any subgroup size. All its threads must call them, and all get
// the result.
#ifndef QUERN_SHADERS_REDUCE_GLSL
#define QUERN_SHADERS_REDUCE_GLSL

shared float subgroup_results[kSubgroups];

// The first barrier lets the readers of an earlier reduction finish.
void share_result(float value) {
  barrier();
  if (subgroupElect()) subgroup_results[gl_SubgroupID] = value;
  barrier();
}

float workgroup_sum(float value) {
  value = subgroupAdd(value);
  if (kSubgroups == 1) return value;
  share_result(value);
  value = 0;
  for (uint i = gl_SubgroupInvocationID; i < kSubgroups; i += kSubgroupSize)
    value += subgroup_results[i];
  return subgroupAdd(value);
}

float workgroup_max(float value) {
  value = subgroupMax(value);
  if (kSubgroups == 1) return value;
  share_result(value);
  for (uint i = gl_SubgroupInvocationID; i < kSubgroups; i += kSubgroupSize)
    value = max(value, subgroup_results[i]);
  return subgroupMax(value);
}

#endif
