quern_library(checkpoint
  checkpoint.cpp
  config.cpp
  container.cpp
  encoder_layouts.cpp
  file_checks.cpp
  gemma4_layouts.cpp
  gguf.cpp
  gguf_families.cpp
  gpt_oss_layouts.cpp
  metal.cpp
  packed_tensors.cpp
  renaming.cpp
  safetensors.cpp
  sentence_modules.cpp
  text_assets.cpp
  views.cpp
  USES quern_base nlohmann_json::nlohmann_json)
