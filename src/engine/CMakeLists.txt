quern_library(devices devices.cpp USES quern_reference $<TARGET_NAME_IF_EXISTS:quern_cpu>)
if(TARGET quern_cpu)
  target_compile_definitions(quern_devices PRIVATE QUERN_HAS_CPU)
endif()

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
