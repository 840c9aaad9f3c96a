#include "backends/gpu/step_input.h"

#include <algorithm>

#include "backends/gpu/carver.h"
#include "base/error.h"
#include "base/threads.h"

namespace quern {
namespace {

constexpr int64_t kAlignment = 16;

// Step's pointers are const for the kernels' sake.
template <typename T>
T* writable(const T* pointer) {
  return const_cast<T*>(pointer);
}

template <typename T>
bool has_op(const std::vector<Op>& ops, bool (*matches)(const T&) = nullptr) {
  return std::ranges::any_of(ops, [&](const Op& op) {
    const T* typed = std::get_if<T>(&op);
    return typed != nullptr && (matches == nullptr || matches(*typed));
  });
}

bool reads_coordinates(const Graph& graph) {
  return has_op<op::Embed>(graph.ops, [](const op::Embed& op) { return op.axis.has_value(); }) ||
         has_op<op::Rotate>(graph.ops,
                            [](const op::Rotate& op) { return op.rope.axis_ends.has_value(); });
}

int64_t stored_bytes(const Weight& table, int64_t rows) {
  return rows * row_size(table.encoding, table.columns).total();
}

void write_stored(const Weight& table, int64_t id, int64_t place, uint8_t* rows) {
  copy_row(table, 0, id, rows + stored_bytes(table, place));
}

}  // namespace

const RowPacking kStoredRows{stored_bytes, write_stored};

StepInput::StepInput(uint8_t* base, const Program& program, const Plan& plan,
                     const RowPacking& packing)
    : base_(base), program_(&program), packing_(packing), bucket_(plan.bucket) {
  const Graph& graph = program.graph;
  const int spans = std::min(program.capacity.spans, bucket_.tokens);
  const int64_t groups = std::ssize(graph.cache_groups);
  Carver memory(base, kAlignment);
  const auto take_if = [&](bool needed, int count) {
    return needed ? memory.take<int32_t>(count) : nullptr;
  };
  step_ = {.counts = memory.take<StepCounts>(1),
           .tokens = memory.take<int32_t>(bucket_.tokens),
           .span_of_row = memory.take<int32_t>(bucket_.tokens),
           .spans = memory.take<Span>(spans),
           .wanted = memory.take<int32_t>(bucket_.wanted),
           .draws = memory.take<Draw>(bucket_.wanted),
           .pool_starts = take_if(has_op<op::Pool>(plan.ops), bucket_.wanted),
           .coordinates = take_if(reads_coordinates(graph), bucket_.tokens * kAxes),
           .supplied_ports = take_if(has_op<op::Supply>(plan.ops), bucket_.tokens),
           .block_ends = take_if(has_op<op::Supply>(plan.ops), bucket_.tokens),
           .origins = memory.take<int32_t>(groups * spans),
           // The page tables come last, because only their length varies much.
           .pages = memory.take<int32_t>(groups * program.capacity.page_entries),
           .span_capacity = spans};
  for (const Op& op : plan.ops) {
    const auto* embed = std::get_if<op::Embed>(&op);
    if (embed == nullptr || !embed->mapped) continue;
    const Weight& table = graph.weights[embed->table];
    const int rows = bucket_.rows(graph.values[embed->output].rows);
    lookups_.push_back({&table, embed->output, memory.take(packing.bytes(table, rows))});
  }
  capacity_ = memory.used();
}

const uint8_t* StepInput::mapped_rows(ValueId value) const {
  return std::ranges::find(lookups_, value, &Lookup::value)->rows;
}

std::span<const uint8_t> StepInput::write(const Batch& batch) const {
  check(batch);
  const auto spans = static_cast<int>(batch.spans.size());
  *writable(step_.counts) = {batch.rows(Rows::tokens), batch.rows(Rows::wanted), spans};
  std::ranges::copy(batch.tokens, writable(step_.tokens));
  std::ranges::copy(batch.spans, writable(step_.spans));
  std::ranges::copy(batch.wanted, writable(step_.wanted));
  std::ranges::copy(batch.draws, writable(step_.draws));
  for (int span = 0; span < spans; ++span)
    std::fill_n(writable(step_.span_of_row) + batch.spans[span].first_row, batch.spans[span].count,
                span);
  if (step_.pool_starts != nullptr)
    std::ranges::copy(batch.pool_starts, writable(step_.pool_starts));
  if (step_.coordinates != nullptr)
    std::ranges::copy(batch.coordinates,
                      reinterpret_cast<Coordinates*>(writable(step_.coordinates)));
  if (step_.supplied_ports != nullptr) write_supplied(batch);

  int32_t* origins = writable(step_.origins);
  int32_t* pages = writable(step_.pages);
  for (const PageTable& table : batch.page_tables) {
    const auto before = static_cast<int32_t>(pages - step_.pages);
    std::ranges::transform(table.origins, origins, [&](int32_t origin) { return origin + before; });
    origins += step_.span_capacity;
    pages = std::ranges::copy(table.pages, pages).out;
  }
  return {base_, reinterpret_cast<uint8_t*>(pages)};
}

std::span<const uint8_t> StepInput::write_mapped_rows(const Batch& batch,
                                                      const int32_t* previous_draws,
                                                      int threads) const {
  if (lookups_.empty()) return {};
  const uint8_t* end = nullptr;
  for (const Lookup& lookup : lookups_) end = look_up(lookup, batch, previous_draws, threads);
  return {lookups_.front().rows, end};
}

void StepInput::check(const Batch& batch) const {
  const Capacity& capacity = program_->capacity;
  const bool tables_fit = std::ranges::all_of(batch.page_tables, [&](const PageTable& table) {
    return std::ssize(table.pages) <= capacity.page_entries;
  });
  const Graph& graph = program_->graph;
  const bool masks_fit = std::ssize(batch.masks) <=
                         int64_t{bucket_.wanted} * mask_words(graph.values[graph.output].width);
  if (!bucket_.holds(batch) || std::ssize(batch.spans) > step_.span_capacity || !tables_fit ||
      std::ssize(batch.adjustments) > capacity.adjustments || !masks_fit) {
    fail(Fault::internal, "a batch of {} tokens in {} spans exceeds its plan", batch.tokens.size(),
         batch.spans.size());
  }
}

void StepInput::write_supplied(const Batch& batch) const {
  int32_t* ports = writable(step_.supplied_ports);
  int32_t* block_ends = writable(step_.block_ends);
  std::fill_n(ports, batch.tokens.size(), 0);
  std::fill_n(block_ends, batch.tokens.size(), -1);
  for (const Supplied& run : batch.supplied) {
    const int end = run.first_row + run.count;
    for (int row = run.first_row; row < end; ++row) ports[row] |= 1 << run.port;
    if (run.block) std::fill_n(block_ends + run.first_row, run.count, end - 1);
  }
}

// Gives the end of what it wrote.
const uint8_t* StepInput::look_up(const Lookup& lookup, const Batch& batch,
                                  const int32_t* previous_draws, int threads) const {
  const Rows kind = program_->graph.values[lookup.value].rows;
  const int rows = batch.rows(kind);
  const auto copy = [&](int64_t row, int) {
    const int32_t entry = batch.tokens[batch.token_of(kind, static_cast<int>(row))];
    packing_.write(*lookup.table, resolve_token(entry, previous_draws), row, lookup.rows);
  };
  // Most rows cost a page fault, so a long prompt is worth starting threads for.
  constexpr int kRowsForAThread = 512;
  if (rows >= 2 * kRowsForAThread) {
    parallel_for(std::min(threads, rows / kRowsForAThread), rows, copy);
  } else {
    for (int row = 0; row < rows; ++row) copy(row, 0);
  }
  return lookup.rows + packing_.bytes(*lookup.table, rows);
}

int64_t step_capacity(const Program& program, const RowPacking& packing) {
  int64_t bytes = 0;
  for (const Plan& plan : program.plans)
    bytes = std::max(bytes, StepInput(nullptr, program, plan, packing).capacity());
  return bytes;
}

}  // namespace quern
