#include "backends/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace quern::cpu {
namespace {

// A lone token has too few queries to occupy many threads, so its keys are shared out too. The
// shares depend on nothing but the keys, which keeps the result the same for any thread count.
constexpr int kMostShares = 16;
constexpr int kLeastPagesInShare = 4;

constexpr float kLog2E = std::numbers::log2e_v<float>;

HeadLayout head_layout(const Setup& setup, const Cache& cache) {
  return {cache.head_size, 2 * setup.kernels.lanes};
}

int64_t bytes_of(const Setup& setup, const Cache& cache) {
  return int64_t{setup.program.capacity.pages[cache.group]} * cache.kv_heads *
         head_layout(setup, cache).elements() * int64_t{sizeof(uint16_t)};
}

int64_t operand_floats(const HeadLayout& head) {
  return int64_t{kBlockQueries} * round_up(head.size, kRun);
}

int64_t thread_floats(const Setup& setup) {
  return setup.largest<op::Attention>([&](const op::Attention& op) {
    const HeadLayout head = head_layout(setup, setup.graph().caches[op.cache]);
    return operand_floats(head) + kBlockQueries * head.partial_floats();
  });
}

int heads_of(const Graph& graph, const op::Attention& op) {
  return graph.values[op.query].width / graph.caches[op.cache].head_size;
}

int64_t most_tasks(const Setup& setup) {
  return setup.largest<op::Attention>([&](const op::Attention& op) {
    const int kv_heads = setup.graph().caches[op.cache].kv_heads;
    const int group = heads_of(setup.graph(), op) / kv_heads;
    const int64_t shares =
        int64_t{setup.program.capacity.spans} * kMostShares * ceil_div(group, kBlockQueries);
    return kv_heads * (setup.most_rows(op.query) * group / kBlockQueries + shares);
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
  uint16_t* cache;

  int64_t page_stride() const { return int64_t{kv_heads} * head.elements(); }
  int64_t width() const { return int64_t{kv_heads} * group * head.size; }
  const int32_t* page_of(int64_t span, int position) const {
    return &table.pages[table.origins[span] + position / kPageSize];
  }
  /// Where a task's cached head has its first query and its first result.
  int64_t origin(const Task& task) const {
    return batch.spans[task.span].first_row * width() + task.kv_head * group * head.size;
  }
};

Attender::Attender(const Setup& setup, const Weights& weights, ThreadPool& pool)
    : setup_(setup),
      weights_(weights),
      pool_(pool),
      thread_floats_(thread_floats(setup)),
      scratch_(scratch_bytes(setup)) {
  for (const Cache& cache : setup.graph().caches) caches_.emplace_back(bytes_of(setup, cache));
  tasks_.reserve(most_tasks(setup));
  shared_.reserve(tasks_.capacity());
}

int64_t Attender::cache_bytes(const Setup& setup) {
  int64_t bytes = 0;
  for (const Cache& cache : setup.graph().caches) bytes += bytes_of(setup, cache);
  return bytes;
}

int64_t Attender::scratch_bytes(const Setup& setup) {
  const int64_t partials = setup.largest<op::Attention>([&](const op::Attention& op) {
    return int64_t{setup.program.capacity.spans} * heads_of(setup.graph(), op) * kMostShares *
           head_layout(setup, setup.graph().caches[op.cache]).partial_floats();
  });
  return (setup.threads * thread_floats(setup) + partials) * int64_t{sizeof(float)};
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
                  caches_[op.cache].data<uint16_t>()};
  pool_.run(batch.rows(Rows::tokens), [&](int row, int) { store(call, row); });
  plan_tasks(call);
  pool_.run(static_cast<int>(tasks_.size()),
            [&](int task, int thread) { attend(call, tasks_[task], thread); });
  pool_.run(static_cast<int>(shared_.size()), [&](int index, int) {
    const Task& first = tasks_[shared_[index]];
    finish(call, first, first.partials);
  });
}

void Attender::store(const Call& call, int row) const {
  const std::vector<Span>& spans = call.batch.spans;
  const auto span = std::ranges::upper_bound(spans, row, {}, &Span::first_row) - 1;
  const int position = span->position + row - span->first_row;
  const int slot = position % kPageSize;
  // Values are read in pairs of slots, so the last must not be paired with a stale one.
  const bool unpaired = slot % 2 == 0 && row + 1 == span->first_row + span->count;
  const HeadLayout head = call.head;
  const int rows = head.panel_rows;
  uint16_t* page = call.cache + *call.page_of(span - spans.begin(), position) * call.page_stride();
  for (int kv_head = 0; kv_head < call.kv_heads; ++kv_head, page += head.elements()) {
    const int64_t source = (int64_t{row} * call.kv_heads + kv_head) * head.size;
    uint16_t* keys =
        page + slot / rows * head.key_panel_elements() + bf16_index(rows, slot % rows, 0);
    for (int i = 0; i < head.size; ++i)
      keys[bf16_index(rows, 0, i)] = to_bf16(call.values.key[source + i]);
    for (int first = 0; first < head.size; first += rows) {
      uint16_t* values = page + head.key_elements() + first * kPageSize;
      for (int i = 0; i < std::min(rows, head.size - first); ++i) {
        uint16_t* element = values + bf16_index(rows, i, slot);
        element[0] = to_bf16(call.values.value[source + first + i]);
        if (unpaired) element[1] = 0;
      }
    }
  }
}

void Attender::plan_tasks(const Call& call) {
  tasks_.clear();
  shared_.clear();
  float* free_partials = scratch_.data<float>() + setup_.threads * thread_floats_;
  for (int span = 0; span < std::ssize(call.batch.spans); ++span) {
    const int queries = call.batch.spans[span].count * call.group;
    for (int kv_head = 0; kv_head < call.kv_heads; ++kv_head) {
      for (int first = 0; first < queries; first += kBlockQueries) {
        plan_block(call, {span, kv_head, first, std::min(kBlockQueries, queries - first)},
                   free_partials);
      }
    }
  }
}

void Attender::plan_block(const Call& call, Task block, float*& free_partials) {
  const Span& span = call.batch.spans[block.span];
  const int earliest = span.position + block.first_query / call.group;
  const int latest = span.position + (block.first_query + block.query_count - 1) / call.group;
  block.first_key = std::max(earliest - call.op.window.behind, 0);
  block.end_key = std::min(latest + call.op.window.ahead + 1, span.position + span.count);

  const int first_page = block.first_key / kPageSize;
  const int pages = ceil_div(block.end_key, kPageSize) - first_page;
  if (span.count == 1) block.shares = std::clamp(pages / kLeastPagesInShare, 1, kMostShares);
  if (block.shares == 1) return tasks_.push_back(block);

  shared_.push_back(static_cast<int>(tasks_.size()));
  const auto boundary = [&](int share) {
    return std::clamp((first_page + pages * share / block.shares) * kPageSize, block.first_key,
                      block.end_key);
  };
  for (int share = 0; share < block.shares; ++share) {
    Task& task = tasks_.emplace_back(block);
    task.first_key = boundary(share);
    task.end_key = boundary(share + 1);
    task.partials = free_partials;
    free_partials += block.query_count * call.head.partial_floats();
  }
}

void Attender::attend(const Call& call, const Task& task, int thread) const {
  float* operand = scratch_.data<float>() + thread * thread_floats_;
  float* partials = task.shares > 1 ? task.partials : operand + operand_floats(call.head);
  setup_.kernels.attend({.head = call.head,
                         .queries = call.values.query + call.origin(task),
                         .query_stride = call.width(),
                         .group = call.group,
                         .first_query = task.first_query,
                         .query_count = task.query_count,
                         .position = call.batch.spans[task.span].position,
                         .window = call.op.window,
                         .scale = call.op.scale * kLog2E,
                         .first_key = task.first_key,
                         .end_key = task.end_key,
                         .pages = call.page_of(task.span, task.first_key),
                         .cache = call.cache + task.kv_head * call.head.elements(),
                         .page_stride = call.page_stride(),
                         .operand = operand,
                         .partials = partials});
  if (task.shares == 1) finish(call, task, partials);
}

// Brings each query's shares and its sink to one scale, and divides by their total.
void Attender::finish(const Call& call, const Task& task, const float* partials) const {
  const HeadLayout& head = call.head;
  const float* sinks = weights_.floats(call.op.sinks);
  for (int i = 0; i < task.query_count; ++i) {
    const int token = (task.first_query + i) / call.group;
    const int member = (task.first_query + i) % call.group;
    const auto partial = [&](int share) {
      return partials + (share * task.query_count + i) * head.partial_floats();
    };
    const float sink = sinks == nullptr ? -std::numeric_limits<float>::infinity()
                                        : sinks[task.kv_head * call.group + member] * kLog2E;
    float largest = sink;
    for (int share = 0; share < task.shares; ++share) {
      largest = std::max(largest, partial(share)[head.largest_index()]);
    }
    float decays[kMostShares];
    float total = std::exp2(sink - largest);
    for (int share = 0; share < task.shares; ++share) {
      decays[share] = std::exp2(partial(share)[head.largest_index()] - largest);
      total += decays[share] * partial(share)[head.total_index()];
    }
    float* out = call.values.output + call.origin(task) + token * call.width() + member * head.size;
    for (int share = 0; share < task.shares; ++share) {
      setup_.kernels.add_scaled(share == 0 ? nullptr : out, decays[share] / total, partial(share),
                                head.size, out);
    }
  }
}

}  // namespace quern::cpu
