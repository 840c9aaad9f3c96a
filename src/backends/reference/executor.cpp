#include "backends/reference/executor.h"

#include "backends/reference/vectors.h"

namespace quern {

ReferenceExecutor::ReferenceExecutor(const Program& program, int threads)
    : HostExecutor(program), threads_(threads) {
  for (const Cache& cache : program.graph.caches) {
    caches_.push_back(std::make_unique_for_overwrite<float[]>(cache_floats(program, cache)));
  }
}

int64_t ReferenceExecutor::cache_floats(const Program& program, const Cache& cache) {
  return int64_t{program.pages_of(cache)} * kPageSize * 2 * cache.kv_heads * cache.head_size;
}

void ReferenceExecutor::compute(int plan, int op, const Batch& batch) {
  plan_ = plan;
  op_ = op;
  batch_ = &batch;
  std::visit([this](const auto& typed) { run(typed); }, program().plans[plan].ops[op]);
}

ReferenceExecutor::Vectors ReferenceExecutor::rows(ValueId value) {
  const Value& shape = program().graph.values[value];
  return reference::split(data(plan_, value), batch_->rows(shape.rows), shape.width);
}

ReferenceExecutor::Vector ReferenceExecutor::numbers(ValueId value) {
  const Value& shape = program().graph.values[value];
  return {data(plan_, value), static_cast<size_t>(batch_->rows(shape.rows)) * shape.width};
}

int ReferenceExecutor::token_of(ValueId value, size_t row) const {
  return batch_->token_of(program().graph.values[value].rows, static_cast<int>(row));
}

}  // namespace quern
