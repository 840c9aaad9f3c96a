if(NOT QUERN_LIBRARY)
  return()
endif()
quern_test(capi boundary_test.cpp context_test.cpp jobs_test.cpp recorded.cpp
  USES quern::quern quern_checkpoint)
