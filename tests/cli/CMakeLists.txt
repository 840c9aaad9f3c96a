quern_library(process process.cpp USES quern_test_support)
target_compile_definitions(quern_process PRIVATE QUERN_PROGRAM="$<TARGET_FILE:quern>")
add_dependencies(quern_process quern)

quern_test(cli
  checks.cpp
  cli_test.cpp
  embed_test.cpp
  files_test.cpp
  image_test.cpp
  inspect_media_test.cpp
  limits_test.cpp
  media_test.cpp
  tools_test.cpp
  USES quern_checkpoint_samples quern_process nlohmann_json::nlohmann_json)
