quern_library(models
  decoder.cpp
  gemma4.cpp
  gpt_oss.cpp
  llama.cpp
  registry.cpp
  rotary.cpp
  USES quern_checkpoint quern_graph)
