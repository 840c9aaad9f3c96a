quern_test(models rotary_test.cpp USES quern_models nlohmann_json::nlohmann_json)
