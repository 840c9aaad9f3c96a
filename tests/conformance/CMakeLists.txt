# Optimized, unlike the tests themselves: it generates and compares millions of numbers.
quern_library(conformance harness.cpp networks.cpp random.cpp scenario.cpp USES quern_reference)
target_include_directories(quern_conformance PUBLIC ${PROJECT_SOURCE_DIR}/tests)

quern_test(conformance
  attention_cases.cpp attention_test.cpp device.cpp diffusion_test.cpp invariance_test.cpp
  layer_test.cpp matrix_test.cpp odds_test.cpp picture_test.cpp q8_cache_test.cpp rows_test.cpp
  step_test.cpp
  USES quern_conformance quern_cpu quern_devices)
