quern_library(devices devices.cpp USES quern_cpu quern_reference)

quern_library(engine
  benchmark.cpp
  corpus_embedding.cpp
  embedder.cpp
  embedder_benchmark.cpp
  encoder.cpp
  generator.cpp
  measurement.cpp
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
  USES quern_chat quern_corpus quern_devices quern_models quern_tokenizer)
