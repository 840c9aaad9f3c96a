cmake_minimum_required(VERSION 3.25)
project(quern VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs open models from their files as published")

option(QUERN_TESTS "Build the tests and the benchmark tools" ON)
option(QUERN_CUDA "Build the CUDA backend" OFF)
option(QUERN_CUDA_PTX "With CUDA, also build the general path as compute_80 PTX" ON)
option(QUERN_VULKAN "Build the Vulkan backend" OFF)
option(QUERN_DOWNLOADS "Download models by name, with libcurl" ON)
option(QUERN_LIBRARY "Build libquern, the C API" ON)
option(QUERN_PYTHON "Build the Python package, with nanobind" OFF)
option(QUERN_SELF_CONTAINED "Install the libraries of .env too" OFF)
option(QUERN_NATIVE "Compile CPU kernels for this machine's instruction set alone" OFF)
option(QUERN_PRECOMPILE "Precompile common headers, with GCC" OFF)
set(QUERN_OUTPUT ${PROJECT_BINARY_DIR} CACHE PATH "The folder that receives bin/ and lib/")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${QUERN_OUTPUT}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${QUERN_OUTPUT}/lib)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Programs, libquern and the backends' modules find each other by these places.
set(QUERN_ORIGIN $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
set(CMAKE_INSTALL_RPATH ${QUERN_ORIGIN}/../lib)
option(CMAKE_INSTALL_RPATH_USE_LINK_PATH "Installed files find libraries where the build did" ON)

# Otherwise GoogleTest's package turns -pthread on from the second run of CMake, and all is rebuilt.
set(THREADS_HAVE_PTHREAD_ARG OFF)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)

include(cmake/targets.cmake)
if(QUERN_PRECOMPILE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  include(cmake/precompiled.cmake)
endif()

# From the bottom layer up.
foreach(layer base checkpoint checkpoint/hub text media graph models backends/reference
              backends/cpu backends/gpu engine server cli)
  add_subdirectory(src/${layer})
endforeach()
if(QUERN_LIBRARY)
  add_subdirectory(src/capi)
endif()
if(QUERN_PYTHON)
  add_subdirectory(python)
endif()
if(QUERN_CUDA)
  add_subdirectory(src/backends/cuda)
endif()
if(QUERN_VULKAN)
  add_subdirectory(src/backends/vulkan)
endif()

include(cmake/install.cmake)

if(QUERN_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
