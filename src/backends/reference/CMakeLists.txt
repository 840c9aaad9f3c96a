quern_library(reference backend.cpp executor.cpp products.cpp row_ops.cpp USES quern_graph)
