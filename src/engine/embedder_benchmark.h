// Times the path that every input takes, from random ids to vectors on the host.
#pragma once

#include "base/progress.h"
#include "engine/embedder.h"
#include "engine/measurement.h"

namespace quern {

struct EmbeddingLoad {
  int texts = 1;
  int tokens = 0;  // in each
  int runs = 5;    // after one more to warm up
  bool profile = false;
};

/// The kernels are those of the first step.
Measurement time_embedder(Embedder& embedder, const EmbeddingLoad& load, const Progress& progress);

}  // namespace quern
