quern_library(graph
  arena.cpp
  batch.cpp
  cost.cpp
  fusion.cpp
  graph.cpp
  host_executor.cpp
  ops.cpp
  program.cpp
  sampling.cpp
  trace.cpp
  USES quern_base)
