find_package(CLI11 REQUIRED)

quern_library(synth
  file_plan.cpp
  gguf_file.cpp
  noise.cpp
  plan_embedding_gemma.cpp
  plan_gguf.cpp
  plan_metal.cpp
  plan_safetensors.cpp
  plan_z_image.cpp
  presets.cpp
  safetensors_file.cpp
  towers.cpp
  vocabulary.cpp
  USES quern_checkpoint)
target_include_directories(quern_synth PUBLIC ${PROJECT_SOURCE_DIR}/bench)

add_executable(quern-synth main.cpp)
target_link_libraries(quern-synth PRIVATE quern_synth CLI11::CLI11)
# Only parses options, and CLI11 is slow to optimize.
target_compile_options(quern-synth PRIVATE -O0)
