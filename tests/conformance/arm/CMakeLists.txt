# The conformance suite alone, for `./dev arm` to cross-compile. It links no library but the C and
# C++ ones: fmt and Highway are used as headers, and GoogleTest is compiled from Debian's sources.
cmake_minimum_required(VERSION 3.25)
project(quern_arm LANGUAGES CXX)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
set(root ${PROJECT_SOURCE_DIR})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-O2 -DNDEBUG -Wno-psabi -idirafter${root}/.env/include)
add_link_options(-static-libstdc++ -static-libgcc)

find_package(Threads REQUIRED)
include(GoogleTest)
include(${root}/cmake/targets.cmake)

add_library(hwy::hwy INTERFACE IMPORTED)
file(WRITE ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/hwy-config.cmake "")
file(WRITE ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/hwy-config-version.cmake
     "set(PACKAGE_VERSION_COMPATIBLE TRUE)")
add_library(fmt::fmt INTERFACE IMPORTED)
target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)

set(test /usr/src/googletest/googletest)
set(mock /usr/src/googletest/googlemock)
add_library(quern_test_support STATIC
  ${test}/src/gtest-all.cc ${test}/src/gtest_main.cc ${mock}/src/gmock-all.cc
  ${root}/tests/support/files.cpp)
target_include_directories(quern_test_support PRIVATE ${root}/tests ${root}/src)
target_link_libraries(quern_test_support PRIVATE fmt::fmt)
target_include_directories(quern_test_support SYSTEM
  PUBLIC ${test}/include ${mock}/include PRIVATE ${test} ${mock})
target_compile_options(quern_test_support PRIVATE -O0)

foreach(folder src/base src/graph src/backends/reference src/backends/cpu tests/conformance)
  add_subdirectory(${root}/${folder} ${folder})
endforeach()
quern_library(devices ${root}/src/engine/devices.cpp USES quern_cpu quern_reference)
