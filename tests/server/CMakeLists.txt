quern_test(serve serve_test.cpp USES quern_http_client quern_process)
