quern_library(reference backend.cpp executor.cpp USES quern_graph)
