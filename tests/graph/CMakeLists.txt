quern_test(graph lowering_test.cpp sampling_test.cpp USES quern_graph)
