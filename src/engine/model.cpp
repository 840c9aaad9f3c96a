#include "engine/model.h"

#include <utility>

namespace quern {

Model::Model(Network network, std::unique_ptr<Backend> backend, const Workload& workload)
    : network_(std::move(network)),
      backend_(std::move(backend)),
      workload_(workload),
      media_encoder_(network_.towers, *backend_, workload.memory),
      plan_(plan_memory(network_, *backend_, workload, media_encoder_.footprint())) {}

Executor& Model::load(const Progress& progress) {
  if (!executor_) executor_ = backend_->load(plan_.program, progress);
  return *executor_;
}

}  // namespace quern
