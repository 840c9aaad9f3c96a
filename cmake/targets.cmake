add_library(quern_options INTERFACE)
target_include_directories(quern_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(quern_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>")

# quern_library(NAME SOURCES... [USES LIBRARIES...]) defines the static library quern_NAME.
function(quern_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  add_library(quern_${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(quern_${name} PUBLIC quern_options ${arg_USES})
endfunction()

# quern_test(NAME SOURCES... [USES LIBRARIES...]) defines the GoogleTest program NAME_test.
function(quern_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  add_executable(${name}_test ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name}_test PRIVATE quern_test_support ${arg_USES})
  # Tests are dominated by compiling them, not by running them.
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
