#include "backends/cuda/step_input.h"

#include <algorithm>

#include "backends/cuda/resources.h"
#include "base/error.h"

namespace quern::cuda {
namespace {

// The page tables come last, because only their length varies much.
Step carve_step(Carver& memory, const Program& program, const Bucket& bucket) {
  const int spans = std::min(program.capacity.spans, bucket.tokens);
  const int64_t groups = std::ssize(program.graph.cache_groups);
  return {.counts = memory.take<StepCounts>(1),
          .tokens = memory.take<int32_t>(bucket.tokens),
          .span_of_row = memory.take<int32_t>(bucket.tokens),
          .spans = memory.take<Span>(spans),
          .wanted = memory.take<int32_t>(bucket.wanted),
          .draws = memory.take<Draw>(bucket.wanted),
          .origins = memory.take<int32_t>(groups * spans),
          .pages = memory.take<int32_t>(groups * program.capacity.page_entries),
          .span_capacity = spans};
}

constexpr int64_t kAlignment = 16;

// Step's pointers are const for the kernels' sake.
template <typename T>
T* writable(const T* pointer) {
  return const_cast<T*>(pointer);
}

}  // namespace

Step step_at(uint8_t* base, const Program& program, const Bucket& bucket) {
  Carver memory(base, kAlignment);
  return carve_step(memory, program, bucket);
}

int64_t step_capacity(const Program& program) {
  int64_t bytes = 0;
  for (const Plan& plan : program.plans) {
    Carver memory(nullptr, kAlignment);
    carve_step(memory, program, plan.bucket);
    bytes = std::max(bytes, memory.used());
  }
  return bytes;
}

int64_t write_step(uint8_t* base, const Program& program, const Bucket& bucket,
                   const Batch& batch) {
  const Step step = step_at(base, program, bucket);
  const auto spans = static_cast<int>(batch.spans.size());
  const bool tables_fit = std::ranges::all_of(batch.page_tables, [&](const PageTable& table) {
    return std::ssize(table.pages) <= program.capacity.page_entries;
  });
  if (!bucket.holds(batch) || spans > step.span_capacity || !tables_fit ||
      std::ssize(batch.adjustments) > program.capacity.adjustments) {
    fail(Fault::internal, "a batch of {} tokens in {} spans exceeds its plan", batch.tokens.size(),
         spans);
  }

  *writable(step.counts) = {batch.rows(Rows::tokens), batch.rows(Rows::wanted), spans};
  std::ranges::copy(batch.tokens, writable(step.tokens));
  std::ranges::copy(batch.spans, writable(step.spans));
  std::ranges::copy(batch.wanted, writable(step.wanted));
  std::ranges::copy(batch.draws, writable(step.draws));
  for (int span = 0; span < spans; ++span) {
    std::fill_n(writable(step.span_of_row) + batch.spans[span].first_row, batch.spans[span].count,
                span);
  }
  int32_t* origins = writable(step.origins);
  int32_t* pages = writable(step.pages);
  for (const PageTable& table : batch.page_tables) {
    const auto before = static_cast<int32_t>(pages - step.pages);
    std::ranges::transform(table.origins, origins, [&](int32_t origin) { return origin + before; });
    origins += step.span_capacity;
    pages = std::ranges::copy(table.pages, pages).out;
  }
  return reinterpret_cast<uint8_t*>(pages) - base;
}

}  // namespace quern::cuda
