quern_test(base numeric_test.cpp output_file_test.cpp sockets_test.cpp threads_test.cpp)
