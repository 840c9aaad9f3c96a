quern_test(checkpoint
  config_test.cpp
  formats_test.cpp
  gemma4_test.cpp
  quantize_test.cpp
  refusals_test.cpp
  synth_test.cpp
  text_assets_test.cpp
  towers_test.cpp
  USES quern_checkpoint_samples quern_models)

quern_library(checkpoint_samples pipeline_samples.cpp samples.cpp
  USES quern_checkpoint quern_synth quern_test_support)
target_compile_options(quern_checkpoint_samples PRIVATE -O0)

quern_test(pipeline_files lora_test.cpp pipeline_test.cpp USES quern_checkpoint_samples)
