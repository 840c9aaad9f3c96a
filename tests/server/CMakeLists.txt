quern_test(serve serve_test.cpp ../cli/process.cpp USES quern_http_client)
target_compile_definitions(serve_test PRIVATE QUERN_PROGRAM="$<TARGET_FILE:quern>")
add_dependencies(serve_test quern)
