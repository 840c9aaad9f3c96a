#include "backends/cpu/attention.h"

#include <algorithm>
#include <limits>

namespace quern::cpu {
namespace {

// A lone token has too few queries to occupy many threads, so the segments of its keys are shared
// out too, while there is room for their results. Whole sequences have queries enough.
int64_t most_shared_segments(const Setup& setup) {
  constexpr int64_t kLimit = 512;
  if (setup.graph().whole_sequences) return 0;
  const Capacity& capacity = setup.program.capacity;
  return std::min(kLimit,
                  int64_t{capacity.page_entries} * kPageSize / kSegmentKeys + 2 * capacity.spans);
}

// Whole sequences keep nothing from one layer to the next, so they have no memory to save.
HeadLayout head_layout(const Setup& setup, const Cache& cache) {
  return {cache.head_size, 2 * setup.kernels.lanes,
          setup.cache == CacheFormat::q8 && !setup.graph().whole_sequences};
}

int64_t bytes_of(const Setup& setup, const Cache& cache) {
  return int64_t{setup.program.pages_of(cache)} * cache.kv_heads *
         head_layout(setup, cache).bytes();
}

int64_t operand_floats(const HeadLayout& head) {
  return int64_t{kBlockQueries} * round_up(head.size, kRun);
}

int64_t thread_floats(const Setup& setup) {
  return setup.largest<op::Attention>([&](const op::Attention& op) {
    const HeadLayout head = head_layout(setup, setup.graph().caches[op.cache]);
    return 2 * operand_floats(head) + kBlockQueries * (kSegmentKeys + head.partial_floats());
  });
}

int heads_of(const Graph& graph, const op::Attention& op) {
  return graph.values[op.query].width / graph.caches[op.cache].head_size;
}

int64_t most_tasks(const Setup& setup) {
  return setup.largest<op::Attention>([&](const op::Attention& op) {
    const int kv_heads = setup.graph().caches[op.cache].kv_heads;
    const int group = heads_of(setup.graph(), op) / kv_heads;
    const int64_t blocks =
        setup.most_rows(op.query) * group / kBlockQueries + setup.program.capacity.spans;
    return kv_heads * (blocks + most_shared_segments(setup) * ceil_div(group, kBlockQueries));
  });
}

int64_t shared_floats(const Setup& setup) {
  return setup.largest<op::Attention>([&](const op::Attention& op) {
    return most_shared_segments(setup) * heads_of(setup.graph(), op) *
           head_layout(setup, setup.graph().caches[op.cache]).partial_floats();
  });
}

}  // namespace

struct Attender::Call {
  const op::Attention& op;
  const Batch& batch;
  const PageTable& table;
  Values values;
  HeadLayout head;
  int kv_heads;
  int group;
  uint8_t* cache;
  Rows query_rows;

  int64_t page_stride() const { return int64_t{kv_heads} * head.bytes(); }
  int64_t width() const { return int64_t{kv_heads} * group * head.size; }
  const int32_t* page_of(int64_t span, int position) const {
    return &table.pages[table.origins[span] + position / kPageSize];
  }
  /// Where a task's cached head has its first query and its first result.
  int64_t origin(const Task& task) const {
    return task.first_row * width() + task.kv_head * group * head.size;
  }
};

Attender::Attender(const Setup& setup, const Weights& weights, ThreadPool& pool)
    : setup_(setup),
      weights_(weights),
      pool_(pool),
      thread_floats_(thread_floats(setup)),
      scratch_(scratch_bytes(setup)) {
  for (const Cache& cache : setup.graph().caches) caches_.emplace_back(bytes_of(setup, cache));
  sights_.reserve(setup.largest<op::Attention>(
      [&](const op::Attention& op) { return setup.most_rows(op.query); }));
  tasks_.reserve(most_tasks(setup));
  shared_.reserve(tasks_.capacity());
}

int64_t Attender::cache_bytes(const Setup& setup) {
  int64_t bytes = 0;
  for (const Cache& cache : setup.graph().caches) bytes += bytes_of(setup, cache);
  return bytes;
}

int64_t Attender::scratch_bytes(const Setup& setup) {
  return (setup.threads * thread_floats(setup) + shared_floats(setup)) * int64_t{sizeof(float)};
}

void Attender::run(const op::Attention& op, const Batch& batch, const Values& values) {
  const Cache& cache = setup_.graph().caches[op.cache];
  const Call call{op,
                  batch,
                  batch.page_tables[cache.group],
                  values,
                  head_layout(setup_, cache),
                  cache.kv_heads,
                  heads_of(setup_.graph(), op) / cache.kv_heads,
                  caches_[op.cache].data(),
                  setup_.graph().values[op.output].rows};
  if (op.relative_keys) {
    return pool_.run(batch.rows(call.query_rows), [&](int row, int) { attend_nearby(call, row); });
  }
  if (op.key) pool_.run(batch.rows(Rows::tokens), [&](int row, int) { store(call, row); });
  plan_tasks(call);
  pool_.run(static_cast<int>(tasks_.size()),
            [&](int task, int thread) { attend(call, tasks_[task], thread); });
  pool_.run(static_cast<int>(shared_.size()), [&](int index, int) {
    const Task& first = tasks_[shared_[index]];
    finish(call, first, first.partials);
  });
}

void Attender::attend_nearby(const Call& call, int row) const {
  const int token = call.batch.token_of(call.query_rows, row);
  const int earlier = token - call.batch.spans[call.batch.span_of(token)].first_row;
  const int size = call.head.size;
  const int64_t stride = int64_t{call.kv_heads} * size;
  for (int head = 0; head < call.kv_heads * call.group; ++head) {
    const int64_t query = row * call.width() + head * size;
    const int column = head / call.group * size;
    setup_.kernels.attend_nearby({.size = size,
                                  .keys = std::min(earlier, call.op.window.behind) + 1,
                                  .query = call.values.query + query,
                                  .key = call.values.key + token * stride + column,
                                  .value = call.values.value + token * stride + column,
                                  .relative_key = weights_.floats(call.op.relative_keys) + column,
                                  .stride = stride,
                                  .scale = call.op.scale,
                                  .cap = call.op.cap,
                                  .output = call.values.output + query});
  }
}

// Neighbouring slots share cache lines, so the first row of a run stores the rest of it too.
void Attender::store(const Call& call, int row) const {
  const int index = call.batch.span_of(row);
  const Span& span = call.batch.spans[index];
  const int position = span.position + row - span.first_row;
  if (position % kRun != 0 && row > span.first_row) return;
  const int count = std::min(kRun - position % kRun, span.first_row + span.count - row);
  const HeadLayout& head = call.head;
  uint8_t* page = call.cache + *call.page_of(index, position) * call.page_stride();
  for (int kv_head = 0; kv_head < call.kv_heads; ++kv_head, page += head.bytes()) {
    for (int i = 0; i < count; ++i) {
      const int64_t source = (int64_t{row + i} * call.kv_heads + kv_head) * head.size;
      setup_.kernels.remember(head, call.values.key + source, call.values.value + source,
                              position % kPageSize + i, page);
    }
  }
}

void Attender::plan_tasks(const Call& call) {
  tasks_.clear();
  shared_.clear();
  sights_.clear();
  const Batch& batch = call.batch;
  const int rows = batch.rows(call.query_rows);
  std::span room(
      scratch_.data<float>() + setup_.threads * thread_floats_,
      most_shared_segments(setup_) * call.kv_heads * call.group * call.head.partial_floats());
  for (int index = 0, row = 0; index < std::ssize(batch.spans); ++index) {
    const Span& span = batch.spans[index];
    const int first_row = row;
    for (; row < rows && batch.token_of(call.query_rows, row) < span.first_row + span.count;
         ++row) {
      const int token = batch.token_of(call.query_rows, row);
      const int position = span.position + token - span.first_row;
      sights_.push_back({std::max(position - call.op.window.behind, 0),
                         batch.last_key(call.op.window, token) + 1});
    }
    const int queries = (row - first_row) * call.group;
    for (int kv_head = 0; kv_head < call.kv_heads; ++kv_head) {
      for (int first = 0; first < queries; first += kBlockQueries) {
        plan_block(call,
                   {index, first_row, kv_head, first, std::min(kBlockQueries, queries - first)},
                   row - first_row == 1, room);
      }
    }
  }
}

void Attender::plan_block(const Call& call, Task block, bool lone, std::span<float>& room) {
  const KeyRange* sights = &sights_[block.first_row];
  block.keys = {sights[block.first_query / call.group].first,
                sights[(block.first_query + block.query_count - 1) / call.group].end};

  const int first = block.keys.first / kSegmentKeys;
  const int end = ceil_div(block.keys.end, kSegmentKeys);
  const int64_t floats = block.query_count * call.head.partial_floats();
  const bool worthwhile = lone && block.keys.end - block.keys.first >= 2 * kSegmentKeys;
  if (!worthwhile || (end - first) * floats > std::ssize(room)) return tasks_.push_back(block);

  shared_.push_back(static_cast<int>(tasks_.size()));
  for (int segment = first; segment < end; ++segment) {
    Task& task = tasks_.emplace_back(block);
    task.keys = {std::max(segment * kSegmentKeys, block.keys.first),
                 std::min((segment + 1) * kSegmentKeys, block.keys.end)};
    task.shares = end - first;
    task.partials = room.data();
    room = room.subspan(floats);
  }
}

void Attender::attend(const Call& call, const Task& task, int thread) const {
  float* operand = scratch_.data<float>() + thread * thread_floats_;
  float* scores = operand + operand_floats(call.head);
  float* segment = scores + kBlockQueries * kSegmentKeys;
  float* partials = task.shares > 1 ? task.partials : segment + operand_floats(call.head);
  setup_.kernels.attend({.head = call.head,
                         .queries = call.values.query + call.origin(task),
                         .query_stride = call.width(),
                         .group = call.group,
                         .first_query = task.first_query,
                         .query_count = task.query_count,
                         .sights = &sights_[task.first_row],
                         .scale = call.op.scale * kLog2E,
                         .keys = task.keys,
                         .pages = call.page_of(task.span, task.keys.first),
                         .cache = call.cache + task.kv_head * call.head.bytes(),
                         .page_stride = call.page_stride(),
                         .operand = operand,
                         .scores = scores,
                         .segment = segment,
                         .partials = partials});
  if (task.shares == 1) finish(call, task, partials);
}

void Attender::finish(const Call& call, const Task& task, float* partials) const {
  const HeadLayout& head = call.head;
  const float* sinks = weights_.floats(call.op.sinks);
  const int64_t share_floats = task.query_count * head.partial_floats();
  for (int i = 0; i < task.query_count; ++i) {
    float* partial = partials + i * head.partial_floats();
    for (int share = 1; share < task.shares; ++share) {
      setup_.kernels.merge(head, partial + share * share_floats, partial);
    }
    const int row = (task.first_query + i) / call.group;
    const int member = (task.first_query + i) % call.group;
    const float sink = sinks == nullptr ? -std::numeric_limits<float>::infinity()
                                        : sinks[task.kv_head * call.group + member] * kLog2E;
    float* out = call.values.output + call.origin(task) + row * call.width() + member * head.size;
    setup_.kernels.conclude(head, partial, sink, out);
  }
}

}  // namespace quern::cpu
