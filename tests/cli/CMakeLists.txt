quern_test(cli
  checks.cpp
  cli_test.cpp
  embed_test.cpp
  image_test.cpp
  inspect_media_test.cpp
  media_test.cpp
  process.cpp
  tools_test.cpp
  USES nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE QUERN_PROGRAM="$<TARGET_FILE:quern>")
add_dependencies(cli_test quern)
