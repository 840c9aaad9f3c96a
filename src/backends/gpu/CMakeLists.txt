# What the host does alike for every kind of GPU.
quern_library(gpu stack.cpp step_input.cpp USES quern_graph)
