#pragma once

#include <map>

#include "backends/vulkan/device.h"
#include "backends/vulkan/memory.h"
#include "base/progress.h"
#include "graph/program.h"

namespace quern::vulkan {

/// Gives each weight a place on the device when it is first asked for, and later fills them all.
class WeightStore {
 public:
  WeightStore(const Program& program, const Device& device, Heap& memory);

  /// f32.
  const float* vector(WeightId id);

  /// Sends all but the matrices that visit.
  void upload(Context& context, int threads, const Progress& progress);
  /// Submits what fills the shared room with one of Program::visits. It need not wait for that.
  void bring(Context& context, int threads, int visit);

 private:
  const Graph& graph_;
  Heap& memory_;
  std::map<WeightId, float*> vectors_;
};

}  // namespace quern::vulkan
