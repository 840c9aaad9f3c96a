#pragma once

#include "graph/backend.h"

namespace quern {

/// The graph's ops for one bucket, after every rewrite that the backend accepts.
std::vector<Op> fuse(const Graph& graph, const Backend& backend, const Bucket& bucket);

}  // namespace quern
