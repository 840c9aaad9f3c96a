quern_library(models
  bert.cpp
  decoder.cpp
  embedding_gemma.cpp
  encoders.cpp
  gemma4.cpp
  gemma4_audio.cpp
  gemma4_towers.cpp
  gemma4_vision.cpp
  gpt_oss.cpp
  llama.cpp
  registry.cpp
  rotary.cpp
  towers.cpp
  vae.cpp
  z_image.cpp
  USES quern_checkpoint quern_graph)
