quern_library(devices devices.cpp USES quern_cpu quern_reference)

quern_library(engine
  benchmark.cpp
  corpus_embedding.cpp
  embedder.cpp
  embedder_benchmark.cpp
  encoder.cpp
  excerpt.cpp
  generator.cpp
  measurement.cpp
  media_encoder.cpp
  memory_plan.cpp
  model.cpp
  page_pool.cpp
  paged_cache.cpp
  placement.cpp
  prompter.cpp
  reply.cpp
  request.cpp
  sampling.cpp
  scheduler.cpp
  score.cpp
  stream.cpp
  token_chain.cpp
  transcribe.cpp
  verify.cpp
  vision_benchmark.cpp
  USES quern_chat quern_corpus quern_devices quern_media quern_models quern_tokenizer)
