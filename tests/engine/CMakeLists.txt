quern_test(engine doubles.cpp embedder_test.cpp
  media_test.cpp model_test.cpp painter_test.cpp prompter_test.cpp reply_test.cpp scheduler_test.cpp
  hashing_rig.cpp random_load_test.cpp spill_test.cpp
  USES quern_engine quern_allocations quern_synth)

quern_test(service doubles.cpp served.cpp service_answers_test.cpp service_life_test.cpp
  service_sharing_test.cpp USES quern_service)
