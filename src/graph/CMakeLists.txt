quern_library(graph
  arena.cpp
  batch.cpp
  cost.cpp
  fusion.cpp
  graph.cpp
  host_executor.cpp
  host_sampler.cpp
  ops.cpp
  program.cpp
  trace.cpp
  USES quern_base)
