quern_test(parity
  broken_features_test.cpp
  oracle.cpp
  tiny_models_test.cpp
  trained_model_test.cpp
  USES quern_engine quern_hub)
