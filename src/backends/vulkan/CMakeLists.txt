find_path(VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)
find_path(VMA_HEADERS vk_mem_alloc.h PATH_SUFFIXES vma REQUIRED)
include(shaders.cmake)

quern_shader(read_all read_all.comp)

# Products.
foreach(name embed find_peaks list_blocks matvec plain_gemm round_rows route sorted_rows sum_splits)
  quern_shader(${name} ${name}.comp)
endforeach()
quern_shader(integer_matvec matvec.comp -DINTEGER_DOT)
quern_shader(bf16_gemm subgroup_gemm.comp -DBF16)
quern_shader(f16_gemm subgroup_gemm.comp)

# Attention, the sampler and the other ops.
foreach(name convolve map moments normalize odds pool prepare_heads row_attention sampler)
  quern_shader(${name} ${name}.comp)
endforeach()
quern_shader(plain_attention tiled_attention.comp)
quern_shader(cooperative_attention tiled_attention.comp -DCOOPERATIVE)
quern_shader(direct_attention tiled_attention.comp -DCOOPERATIVE -DDIRECT --target-env=vulkan1.3)

quern_embed_shaders(shader_table)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# Opened at run time, and opens the system's loader in turn, so that a build starts without one.
add_library(quern-vulkan MODULE
  ${shader_table}
  adapter.cpp
  api.cpp
  backend.cpp
  commands.cpp
  context.cpp
  executor.cpp
  flight.cpp
  layout.cpp
  memory.cpp
  parameters.cpp
  pipeline_file.cpp
  pipelines.cpp
  replay.cpp
  scheduler.cpp
  timestamps.cpp
  vma.cpp
  workspace.cpp

  contents.cpp
  experts.cpp
  gemm.cpp
  matrix.cpp
  matvec.cpp
  product.cpp
  products.cpp
  weights.cpp

  attention.cpp
  rows.cpp
  sampler.cpp)
target_include_directories(quern-vulkan SYSTEM PRIVATE ${VULKAN_HEADERS} ${VMA_HEADERS})
target_compile_definitions(quern-vulkan PRIVATE VK_NO_PROTOTYPES)
target_link_libraries(quern-vulkan PRIVATE quern_gpu)
if(NOT APPLE)
  target_link_options(quern-vulkan PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
endif()
