quern_library(reference backend.cpp executor.cpp pictures.cpp products.cpp row_ops.cpp USES quern_graph)
