quern_library(devices devices.cpp USES quern_cpu quern_reference)

quern_library(engine
  benchmark.cpp
  corpus_embedding.cpp
  embedder.cpp
  embedder_benchmark.cpp
  encoder.cpp
  excerpt.cpp
  generator.cpp
  latent.cpp
  measurement.cpp
  media_encoder.cpp
  memory_plan.cpp
  model.cpp
  page_pool.cpp
  paged_cache.cpp
  paint_benchmark.cpp
  paint_job.cpp
  paint_order.cpp
  painter.cpp
  picture_model.cpp
  placement.cpp
  prompter.cpp
  reply.cpp
  request.cpp
  sampling.cpp
  scheduler.cpp
  score.cpp
  spill.cpp
  split_executor.cpp
  stream.cpp
  tiles.cpp
  token_chain.cpp
  token_odds.cpp
  transcribe.cpp
  verify.cpp
  vision_benchmark.cpp
  USES quern_chat quern_corpus quern_devices quern_media quern_models quern_tokenizer)
# These loop over millions of values between a GPU's steps, and -O2 would not vectorize them.
set_source_files_properties(latent.cpp paint_job.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3;-fno-math-errno;-fno-trapping-math>")

quern_library(service
  service.cpp
  service/courier.cpp
  service/desk.cpp
  service/encoder_host.cpp
  service/generation_task.cpp
  service/host.cpp
  service/language_host.cpp
  service/media_cache.cpp
  service/picture_host.cpp
  service/prompt_maker.cpp
  service/roster.cpp
  service/status.cpp
  service/task.cpp
  service/transcription.cpp
  service/turns.cpp
  USES quern_engine)
