#include "backends/vulkan/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "backends/vulkan/rows.h"
#include "backends/vulkan/shaders/attention.h"
#include "backends/vulkan/workspace.h"

namespace quern::vulkan {
namespace {

constexpr int kThreads = Device::kLeastThreads;
constexpr int kChunk = 8;  // columns
constexpr int kSmallestHead = 32;
constexpr int kLargestHead = 512;

int padded(int head_size) {
  return std::max(static_cast<int>(std::bit_ceil<unsigned>(head_size)), kSmallestHead);
}

// The constants of tiled_attention.comp.
struct Tiling {
  const char* shader;
  int threads;
  int team;
  MatrixShape fragment;
  int strips;
  int keys;
  int part;
  bool holds_queries;

  int rows() const { return threads / team * strips * fragment.m; }
  int shared_bytes() const {
    const int chunks = 2 * keys * (part / kChunk + 1) + rows() * (keys / kChunk + 1);
    return 16 * chunks + 12 * rows() + 4 * fragment.m * fragment.n + 4 * threads / team;
  }
};

Tiling plain_tiling(int head) {
  return {"plain_attention",   128,  32, {16, 32, 8}, head <= 64 ? 2 : 1, 32,
          std::min(head, 128), false};
}

// It depends on nothing but the device and the head, as batch invariance needs.
Tiling choose_tiling(const Device& device, int head) {
  if (!device.bf16_matrices) return plain_tiling(head);
  // With narrow heads, the weights' way through shared memory takes 6% of the time.
  const bool direct = device.matrix_conversions && head <= 128 &&
                      device.bf16_matrices->n == device.bf16_matrices->k;
  Tiling tiling{.shader = direct ? "direct_attention" : "cooperative_attention",
                .threads = 4 * device.subgroup_size,
                .team = device.subgroup_size,
                .fragment = *device.bf16_matrices,
                .strips = head <= 64 ? 2 : 1,
                .keys = head <= 128 ? 64 : 32,
                .part = std::min(head, 256),
                .holds_queries = head <= 256};
  if (tiling.shared_bytes() > device.shared_bytes) tiling.keys = 32;
  if (tiling.shared_bytes() > device.shared_bytes) {
    tiling.part /= 2;
    tiling.holds_queries = false;
  }
  return tiling;
}

HeadInput head_input(const Scheduler& scheduler, std::optional<ValueId> value,
                     const HeadTransform& transform, int head_size) {
  if (!value) return {};
  return {.source = scheduler.operand(value),
          .rows = scheduler.rows(*value),
          .heads = scheduler.width(*value) / head_size,
          .epsilon = transform.norm ? transform.norm->epsilon : 0,
          .gain = transform.norm ? scheduler.vector(transform.norm->gain) : nullptr,
          .rope = rope_params(scheduler, transform.rope)};
}

AttentionParams attention_params(const Scheduler& scheduler, const op::Attention& op) {
  const Cache& cache = scheduler.graph().caches[op.cache];
  Step step = scheduler.step();
  step.origins += int64_t{cache.group} * step.span_capacity;
  if (!op.window.blocks) step.block_ends = nullptr;
  return {.step = step,
          .inputs = {head_input(scheduler, op.query, op.query_transform, cache.head_size),
                     head_input(scheduler, op.key, op.key_transform, cache.head_size),
                     head_input(scheduler, op.value, op.value_transform, cache.head_size)},
          .keys = scheduler.workspace().caches[op.cache].keys,
          .values = scheduler.workspace().caches[op.cache].values,
          .result = scheduler.operand(op.output),
          .head_size = cache.head_size,
          .kv_heads = cache.kv_heads,
          .group = scheduler.width(op.query) / (cache.kv_heads * cache.head_size),
          .behind = op.window.behind,
          .ahead = op.window.ahead,
          .scale = op.scale,
          .bounds = op.bounds,
          .sinks = scheduler.vector(op.sinks),
          .relative_keys = scheduler.vector(op.relative_keys),
          .cap = op.cap.value_or(0),
          .counters = scheduler.workspace().counters};
}

bool has_keys(const AttentionParams& params) {
  return params.inputs[kKeys].source.data != nullptr;
}

bool has_f32_input(const AttentionParams& params) {
  return std::ranges::any_of(params.inputs,
                             [](const HeadInput& each) { return each.source.f32 != 0; });
}

// Prepares the inputs from `first_kind` on.
void add_preparation(Scheduler& scheduler, const AttentionParams& params, uint32_t first_kind) {
  const int head = padded(params.head_size);
  const HeadInput& widest = params.inputs[first_kind];
  const int64_t teams = int64_t{widest.rows.capacity} * ceil_div(widest.heads, kPreparedHeads);
  scheduler.add({"prepare_heads", kThreads, constants(head, has_f32_input(params), first_kind)},
                {ceil_div<int64_t>(teams, kThreads / (head / kChunk)),
                 (has_keys(params) ? kValues : kQueries) + 1 - first_kind},
                params, "prepare");
}

void add_tiled_attention(Scheduler& scheduler, AttentionParams params) {
  const int head = padded(params.head_size);
  const Tiling tiling = choose_tiling(scheduler.device(), head);
  const int64_t rows = int64_t{params.inputs[kQueries].rows.capacity} * params.group;
  // The last tile reads past its queries.
  params.queries = scheduler.scratch<uint16_t>((params.kv_heads * rows + tiling.rows()) * head);
  add_preparation(scheduler, params, kQueries);
  const auto [m, n, k] = tiling.fragment;
  scheduler.add(
      {tiling.shader, tiling.threads,
       constants(head, false, tiling.team, m, n, k, tiling.strips, tiling.keys, tiling.part,
                 tiling.holds_queries)},
      {rows / tiling.rows() + params.step.span_capacity, head / tiling.part, params.kv_heads},
      params, "", scheduler.op_cost());
}

// As many of a group as the registers hold, and that divide it.
int heads_in_workgroup(int group, int head) {
  int heads = std::min({group, 8, 4 * kLargestHead / head});
  while (group % heads != 0) --heads;
  return heads;
}

// Enough to fill the device, if the window can give each something to do.
int choose_splits(const Device& device, const AttentionParams& params, int heads, int tile_keys) {
  if (device.batch_invariant) return 1;
  const HeadInput& queries = params.inputs[kQueries];
  const int useful = std::max(heads, params.behind / tile_keys + 1);
  const int filling = 2 * device.compute_units / (queries.rows.capacity * queries.heads / heads);
  return std::clamp(std::min(useful, filling), 1, kMostSplits);
}

void add_row_attention(Scheduler& scheduler, AttentionParams params) {
  const bool decodes = scheduler.bucket().decode;
  const bool appends = has_keys(params) && decodes && !scheduler.device().batch_invariant;
  if (has_keys(params) && !appends) add_preparation(scheduler, params, kKeys);
  const HeadInput& queries = params.inputs[kQueries];
  const int head = padded(params.head_size);
  const int heads = heads_in_workgroup(params.group, head);
  const int lanes = head / (4 * kChunk);
  params.splits = choose_splits(scheduler.device(), params, heads, kThreads / lanes);
  if (params.splits > 1) {
    const int64_t parts = int64_t{queries.rows.capacity} * queries.heads * params.splits;
    params.partials = scheduler.scratch<float>(parts * head);
    params.log_totals = scheduler.scratch<float>(parts);
  }
  scheduler.add({"row_attention", kThreads,
                 constants(head, has_f32_input(params), heads, lanes, decodes, appends,
                           params.relative_keys != nullptr)},
                {params.splits, queries.heads / heads, queries.rows.capacity}, params, "",
                scheduler.op_cost());
}

}  // namespace

int64_t page_bytes(const Cache& cache) {
  return int64_t{kPageSize} * cache.kv_heads * padded(cache.head_size) * 2;
}

std::optional<std::string> refuses_attention(const Graph& graph, const op::Attention& attention) {
  const int size = graph.caches[attention.cache].head_size;
  if (size % kChunk == 0 && size <= kLargestHead && attention.scale > 0) return {};
  return fmt::format(
      "heads must be a multiple of {} and at most {} wide, with a positive scale; these are {} "
      "wide",
      kChunk, kLargestHead, size);
}

void add_op(Scheduler& scheduler, const op::Attention& op) {
  const AttentionParams params = attention_params(scheduler, op);
  // For the same bits in every step, an op keeps to one shader.
  const bool by_rows = op.relative_keys ||
                       scheduler.graph().values[op.query].rows == Rows::wanted ||
                       (scheduler.bucket().decode && !scheduler.device().batch_invariant);
  if (by_rows) return add_row_attention(scheduler, params);
  add_tiled_attention(scheduler, params);
}

}  // namespace quern::vulkan
