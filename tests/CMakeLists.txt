find_package(GTest REQUIRED)
include(GoogleTest)

add_library(quern_test_support STATIC support/files.cpp)
target_include_directories(quern_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(quern_test_support PUBLIC quern_base GTest::gmock GTest::gtest_main)

quern_library(allocations support/allocations.cpp USES quern_test_support)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
