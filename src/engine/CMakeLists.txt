if(NOT TARGET quern_reference)
  return()
endif()
quern_library(devices devices.cpp USES quern_reference $<TARGET_NAME_IF_EXISTS:quern_cpu>)

quern_library(engine
  generator.cpp
  memory_plan.cpp
  model.cpp
  paged_cache.cpp
  request.cpp
  sampling.cpp
  scheduler.cpp
  score.cpp
  USES quern_devices quern_models)
