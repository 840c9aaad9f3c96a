// From a plan's ops to kernel launches.
#pragma once

#include <functional>

#include <string>
#include <vector>

#include "backends/cuda/weights.h"
#include "backends/cuda/workspace.h"
#include "backends/gpu/step.h"
#include "graph/backend.h"

namespace quern::cuda {

struct Kernel {
  int op = 0;  // in the plan
  std::string name;
  std::function<void(const Launch&)> launch;
  std::function<Cost(const Batch&)> cost;  // empty: it reads no weights or cache
};

/// A place between two kernels where the host has something to do.
struct Cut {
  enum Reason : uint8_t {
    mapped_rows,  // are first read; they can be looked up only when the step before has drawn
    handoff,      // `subject` is the op
    arrival,      // of the matrices of visit `subject`
    departure,    // after which their room is free
  };
  size_t kernel = 0;  // the first after it
  Reason reason = handoff;
  int subject = 0;
};

struct Schedule {
  Step step;
  std::vector<Kernel> kernels;
  std::vector<Cut> cuts;  // in order
  int64_t scratch_bytes = 0;
};

Schedule schedule(const Program& program, const Plan& plan, const Device& device,
                  const Workspace& workspace, WeightStore& weights);

/// Whether a Linear or Experts op runs as `matvec`, the one kernel that can norm its own input.
bool runs_as_matvec(const Device& device, bool keep_f32, const Graph& graph, const Op& op,
                    const Bucket& bucket);

}  // namespace quern::cuda
