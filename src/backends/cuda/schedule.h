// From a plan's ops to kernel launches.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/step.h"
#include "backends/cuda/weights.h"
#include "backends/cuda/workspace.h"
#include "graph/backend.h"

namespace quern::cuda {

struct Kernel {
  int op = 0;  // in the plan
  std::string name;
  std::function<void(const Launch&)> launch;
  std::function<Cost(const Batch&)> cost;  // empty: it reads no weights or cache
};

struct Schedule {
  Step step;
  std::vector<Kernel> kernels;
  std::optional<size_t> first_mapped;  // the first kernel that reads rows of a mapped table
  int64_t scratch_bytes = 0;
};

Schedule schedule(const Program& program, const Plan& plan, const Device& device,
                  const Workspace& workspace, WeightStore& weights);

/// Whether a Linear or Experts op runs as `matvec`, the one kernel that can norm its own input.
bool runs_as_matvec(const Device& device, bool keep_f32, const Graph& graph, const Op& op,
                    const Bucket& bucket);

}  // namespace quern::cuda
