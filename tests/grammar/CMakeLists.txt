add_library(quern_grammar_walk STATIC walk.cpp)
target_link_libraries(quern_grammar_walk PUBLIC quern_chat quern_test_support)

quern_test(grammar
  reply_test.cpp
  schema_test.cpp
  USES quern_grammar_walk nlohmann_json::nlohmann_json)

add_executable(grammar-walks walks_main.cpp)
target_link_libraries(grammar-walks PRIVATE quern_grammar_walk)
