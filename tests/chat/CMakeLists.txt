quern_test(chat
  budget_test.cpp
  calls_test.cpp
  format_test.cpp
  gemma4_test.cpp
  harmony_test.cpp
  history_test.cpp
  jinja_test.cpp
  tools_test.cpp
  USES quern_chat nlohmann_json::nlohmann_json)
