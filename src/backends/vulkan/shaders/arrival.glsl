// Lets the last of several workgroups join their results, which saves a dispatch. None waits.
#ifndef QUERN_SHADERS_ARRIVAL_GLSL
#define QUERN_SHADERS_ARRIVAL_GLSL

// Declares a view of memory through which such results pass.
#define COHERENT_ARRAY(Name, Element, alignment) \
  layout(buffer_reference, std430, buffer_reference_align = alignment) coherent buffer Name { \
    Element at[]; \
  }

COHERENT_ARRAY(CoherentUints, uint, 4);

shared uint earlier_arrivals;

// All the workgroup's threads must call it. The counter starts as zero, and is left so.
bool arrives_last(Address counter, uint workgroups) {
  memoryBarrierBuffer();
  barrier();
  if (thread_id == 0) earlier_arrivals = atomicAdd(CoherentUints(counter).at[0], 1);
  barrier();
  if (earlier_arrivals + 1 < workgroups) return false;
  memoryBarrierBuffer();
  if (thread_id == 0) CoherentUints(counter).at[0] = 0;
  return true;
}

#endif
