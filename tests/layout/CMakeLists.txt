quern_test(layout layout_test.cpp)
