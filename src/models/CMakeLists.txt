quern_library(models
  bert.cpp
  decoder.cpp
  embedding_gemma.cpp
  encoders.cpp
  gemma4.cpp
  gpt_oss.cpp
  llama.cpp
  registry.cpp
  rotary.cpp
  USES quern_checkpoint quern_graph)
