quern_test(graph host_sampler_test.cpp lowering_test.cpp USES quern_graph)
