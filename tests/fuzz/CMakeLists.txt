quern_library(fuzz_targets
  model_targets.cpp
  mutation.cpp
  request_target.cpp
  targets.cpp
  text_targets.cpp
  USES quern_checkpoint_samples quern_grammar_walk quern_test_server tokenizer_fixtures)

quern_test(fuzz fuzz_test.cpp USES quern_fuzz_targets)

# Every preset compiles the hooks, but only one has libFuzzer to link them with.
add_library(quern_fuzzer_hooks OBJECT fuzzer.cpp)
target_link_libraries(quern_fuzzer_hooks PUBLIC quern_fuzz_targets)
if(NOT CMAKE_BUILD_TYPE STREQUAL Fuzz)
  target_compile_options(quern_fuzz_targets PRIVATE -O0)
  return()
endif()
add_executable(quern-fuzzer)
target_link_libraries(quern-fuzzer PRIVATE quern_fuzzer_hooks)
target_link_options(quern-fuzzer PRIVATE -fsanitize=fuzzer)
