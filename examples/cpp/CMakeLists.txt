#   cmake -B build -DCMAKE_PREFIX_PATH=WHERE_QUERN_IS && cmake --build build
#   build/ask HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
cmake_minimum_required(VERSION 3.20)
project(ask LANGUAGES CXX)

find_package(quern 0.1 REQUIRED)

add_executable(ask ask.cpp)
target_compile_features(ask PRIVATE cxx_std_20)
target_link_libraries(ask PRIVATE quern::quern)
