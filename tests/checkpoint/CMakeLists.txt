quern_test(checkpoint
  config_test.cpp
  formats_test.cpp
  gemma4_test.cpp
  quantize_test.cpp
  refusals_test.cpp
  samples.cpp
  synth_test.cpp
  text_assets_test.cpp
  towers_test.cpp
  USES quern_checkpoint quern_models quern_synth)
