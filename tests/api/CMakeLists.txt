quern_test(api
  ../engine/doubles.cpp
  chat_test.cpp
  fields_test.cpp
  media_faults_test.cpp
  messages_test.cpp
  responses_test.cpp
  routes_test.cpp
  scripted_model.cpp
  test_server.cpp
  text_faults_test.cpp
  USES quern_api nlohmann_json::nlohmann_json)
target_compile_definitions(api_test PRIVATE QUERN_DOWNLOADS=$<BOOL:${QUERN_DOWNLOADS}>)
