find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

set(option_sources
  options/arguments.cpp
  options/common.cpp
  options/completions.cpp
  options/image.cpp
  options/models.cpp
  options/serve.cpp
  options/text.cpp
  options/vectors.cpp
  parse.cpp)

add_executable(quern
  ${option_sources}
  answer.cpp
  bench.cpp
  bench_embedder.cpp
  bench_painter.cpp
  bench_vision.cpp
  chat.cpp
  console.cpp
  devices.cpp
  downloads.cpp
  embed.cpp
  embedding.cpp
  image.cpp
  inputs.cpp
  inspect.cpp
  inspect_media.cpp
  line_editor.cpp
  main.cpp
  measurements.cpp
  media_inputs.cpp
  painting.cpp
  rerank.cpp
  run.cpp
  score.cpp
  serve.cpp
  tokenize.cpp
  transcribe.cpp
  values.cpp
  vector_output.cpp
  verify.cpp)
target_link_libraries(quern PRIVATE
  quern_engine quern_hub quern_media quern_server
  CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::libedit)
# Parsing takes far longer to optimize than it ever takes to run.
set_source_files_properties(${option_sources} PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(options/arguments.cpp PROPERTIES
  COMPILE_DEFINITIONS QUERN_VERSION="${PROJECT_VERSION}")
