cmake_minimum_required(VERSION 3.25.2)  # the first that can ask nvcc for C++20
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

add_library(quern_cuda_host OBJECT
  executor.cpp
  resources.cpp
  schedule.cpp
  schedule_rows.cpp
  uploader.cpp
  weights.cpp
  workspace.cpp
  kernels/launch.cpp)
target_link_libraries(quern_cuda_host PUBLIC quern_gpu CUDA::cudart_static)

# These name Hopper's kernels, which only one of the modules has.
set(choosers backend.cpp schedule_attention.cpp schedule_products.cpp)

set(kernels
  kernels/append.cu
  kernels/decode_attention.cu
  kernels/embed.cu
  kernels/fp8.cu
  kernels/gemm.cu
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

# Opened at run time, so that the same build starts on a machine without a GPU.
function(cuda_module name architectures)
  add_library(${name} MODULE ${choosers} ${kernels})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES "${architectures}" DEFINE_SYMBOL "")
  target_link_libraries(${name} PRIVATE quern_cuda_host)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
endfunction()

cuda_module(quern-cuda "${CMAKE_CUDA_ARCHITECTURES}")
cuda_module(quern-cuda-ptx 80-virtual)
if(NOT QUERN_CUDA_PTX)
  set_target_properties(quern-cuda-ptx PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(CMAKE_CUDA_ARCHITECTURES MATCHES "90")
  add_library(quern_hopper OBJECT
    kernels/hopper_attention.cu
    kernels/hopper_gemm.cu
    kernels/hopper_wide_attention.cu
    kernels/large_gemm.cu
    kernels/tensor_map.cpp)
  set_target_properties(quern_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
  target_link_libraries(quern_hopper PRIVATE quern_graph CUDA::toolkit)
  target_link_libraries(quern-cuda PRIVATE quern_hopper)
  target_compile_definitions(quern-cuda PRIVATE $<$<COMPILE_LANGUAGE:CXX>:QUERN_HOPPER_KERNELS>)
endif()
