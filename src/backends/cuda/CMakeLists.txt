cmake_minimum_required(VERSION 3.25.2)  # the first that can ask nvcc for C++20
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# Opened at run time, so that the same build starts on a machine without a GPU.
add_library(quern-cuda MODULE
  backend.cpp
  executor.cpp
  resources.cpp
  schedule.cpp
  schedule_attention.cpp
  schedule_products.cpp
  schedule_rows.cpp
  weights.cpp
  workspace.cpp
  kernels/append.cu
  kernels/decode_attention.cu
  kernels/embed.cu
  kernels/fp8.cu
  kernels/gemm.cu
  kernels/launch.cpp
  kernels/matvec.cu
  kernels/normalize.cu
  kernels/odds.cu
  kernels/pictures.cu
  kernels/probes.cu
  kernels/prompt_attention.cu
  kernels/repack.cu
  kernels/routing.cu
  kernels/rows.cu
  kernels/sampler.cu
  kernels/strips.cu
  kernels/sum_splits.cu)
target_link_libraries(quern-cuda PRIVATE quern_gpu CUDA::cudart_static)
target_link_options(quern-cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(CMAKE_CUDA_ARCHITECTURES MATCHES "90")
  add_library(quern_hopper OBJECT
    kernels/hopper_attention.cu
    kernels/hopper_gemm.cu
    kernels/hopper_wide_attention.cu
    kernels/large_gemm.cu
    kernels/tensor_map.cpp)
  set_target_properties(quern_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_compile_definitions(quern_hopper PUBLIC QUERN_HOPPER_KERNELS)
  target_link_libraries(quern_hopper PRIVATE quern_graph CUDA::toolkit)
  target_link_libraries(quern-cuda PRIVATE quern_hopper)
endif()
