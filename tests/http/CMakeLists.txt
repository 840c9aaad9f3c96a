quern_library(http_client client.cpp USES quern_http quern_test_support)

quern_test(http http_test.cpp USES quern_http_client)
