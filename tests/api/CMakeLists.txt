quern_library(test_server ../engine/doubles.cpp scripted_model.cpp test_server.cpp
  USES quern_api quern_test_support nlohmann_json::nlohmann_json)
target_compile_options(quern_test_server PRIVATE -O0)

quern_test(api
  chat_test.cpp
  fields_test.cpp
  media_faults_test.cpp
  messages_test.cpp
  responses_test.cpp
  routes_test.cpp
  text_faults_test.cpp
  USES quern_test_server)
target_compile_definitions(api_test PRIVATE QUERN_DOWNLOADS=$<BOOL:${QUERN_DOWNLOADS}>)
