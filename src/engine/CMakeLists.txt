quern_library(devices devices.cpp USES quern_reference $<TARGET_NAME_IF_EXISTS:quern_cpu>)
if(TARGET quern_cpu)
  target_compile_definitions(quern_devices PRIVATE QUERN_HAS_CPU)
endif()

quern_library(engine
  benchmark.cpp
  generator.cpp
  memory_plan.cpp
  model.cpp
  paged_cache.cpp
  prompter.cpp
  reply.cpp
  request.cpp
  sampling.cpp
  scheduler.cpp
  score.cpp
  verify.cpp
  USES quern_chat quern_devices quern_models quern_tokenizer)
