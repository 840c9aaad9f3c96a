find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME CpuBenchmark COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_cpu.py)
endif()
