#include "engine/model.h"

#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "engine/split_executor.h"

namespace quern {

Model::Model(Network network, std::unique_ptr<Backend> backend, const Workload& workload,
             Notify notify)
    : network_(std::move(network)),
      backend_(std::move(backend)),
      workload_(workload),
      notify_(std::move(notify)),
      media_encoder_(network_.towers, *backend_, workload.memory),
      plan_(plan_memory(network_, *backend_, workload, media_encoder_.footprint())) {}

Executor& Model::load(const Progress& progress) {
  if (executor_) return *executor_;
  try {
    executor_ = load_plan(progress);
  } catch (const Error& error) {
    const int64_t needed = plan_.footprint.total() - media_encoder_.footprint().total();
    if (error.fault() != Fault::out_of_memory || backend_->available_memory() >= needed) throw;
    plan_again();
    executor_ = load_plan(progress);
  }
  return *executor_;
}

std::unique_ptr<Executor> Model::load_plan(const Progress& progress) const {
  if (const auto line = plan_.placement(); line && notify_) notify_(*line);
  return plan_.spill ? load_split(*backend_, plan_.program, *plan_.spill, progress)
                     : backend_->load(plan_.program, progress);
}

void Model::plan_again() {
  const std::string cause =
      fmt::format("another program has taken memory on {} since planning", backend_->name());
  Workload workload = workload_;
  if (workload.longest) workload.context = plan_.context;  // inputs were checked against it
  try {
    plan_ = plan_memory(network_, *backend_, workload, media_encoder_.footprint());
  } catch (const Error& error) {
    fail(error.fault(), "{}: {}", cause, error.what());
  }
  if (!notify_) return;
  notify_(fmt::format("{}: now taking {}, with a context of {}", cause,
                      format_bytes(plan_.footprint.total()), plan_.context));
}

}  // namespace quern
