quern_test(parity
  ../engine/doubles.cpp
  broken_features_test.cpp
  broken_towers_test.cpp
  deterministic_test.cpp
  encoder_oracle.cpp
  media_oracle.cpp
  media_test.cpp
  oracle.cpp
  pictures_test.cpp
  spill_test.cpp
  tiny_encoders_test.cpp
  tiny_models_test.cpp
  trained_encoders_test.cpp
  trained_model_test.cpp
  USES quern_engine quern_hub)
