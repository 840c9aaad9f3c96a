find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

add_executable(quern
  answer.cpp
  bench.cpp
  bench_embedder.cpp
  bench_painter.cpp
  bench_vision.cpp
  chat.cpp
  console.cpp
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
  parse.cpp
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
# CLI11 takes far longer to optimize than it ever takes to run.
set_source_files_properties(parse.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS QUERN_VERSION="${PROJECT_VERSION}")
