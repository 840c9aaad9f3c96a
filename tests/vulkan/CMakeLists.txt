if(NOT QUERN_VULKAN)
  return()
endif()

add_library(quern-test-layer MODULE faulty_layer.cpp)
target_include_directories(quern-test-layer SYSTEM PRIVATE ${VULKAN_HEADERS})
target_link_libraries(quern-test-layer PRIVATE quern_options)
file(GENERATE OUTPUT layer.json INPUT layer.json.in)

quern_test(vulkan vulkan_test.cpp ../cli/checks.cpp ../cli/process.cpp
  USES nlohmann_json::nlohmann_json)
target_compile_definitions(vulkan_test PRIVATE
  QUERN_PROGRAM="$<TARGET_FILE:quern>" QUERN_LAYER_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(vulkan_test quern quern-vulkan quern-test-layer)
