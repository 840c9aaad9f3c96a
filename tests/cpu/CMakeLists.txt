quern_test(cpu backend_test.cpp threads_test.cpp
  USES quern_allocations quern_conformance quern_cpu)
