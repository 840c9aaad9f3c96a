find_package(hwy 1.3 REQUIRED)

add_executable(quern-floats main.cpp peak.cpp)
target_include_directories(quern-floats PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(quern-floats PRIVATE quern_conformance quern_cpu hwy::hwy)
