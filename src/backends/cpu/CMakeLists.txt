find_package(hwy 1.3 REQUIRED)

quern_library(cpu
  attention.cpp
  backend.cpp
  convolution.cpp
  executor.cpp
  experts.cpp
  kernels.cpp
  pictures.cpp
  projector.cpp
  repack.cpp
  weights.cpp
  USES quern_graph)
target_link_libraries(quern_cpu PRIVATE hwy::hwy)

# Their loops are plain C++, which compilers vectorize only at this level.
set_property(SOURCE pictures.cpp repack.cpp PROPERTY COMPILE_OPTIONS -O3)
# GCC would unroll the loops over a run's bytes before it saw that they vectorize.
set_property(SOURCE repack.cpp APPEND PROPERTY COMPILE_OPTIONS
  $<$<CXX_COMPILER_ID:GNU>:--param=max-completely-peel-times=8>)
if(QUERN_NATIVE)
  set_property(SOURCE kernels.cpp PROPERTY COMPILE_OPTIONS -march=native -DHWY_COMPILE_ONLY_STATIC)
endif()
