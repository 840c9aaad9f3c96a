#include "backends/cuda/scheduler.h"

namespace quern::cuda {
namespace {

constexpr int kShortStep = 128;

}  // namespace

void Scheduler::add_op(const op::Attention& op) {
  const Cache& cache = graph_.caches[op.cache];
  const AttentionParams params{.step = step_,
                               .rows = rows(op.query),
                               .token_capacity = plan_.bucket.tokens,
                               .query = head_input(op.query, op.query_transform),
                               .key = head_input(op.key, op.key_transform),
                               .value = head_input(op.value, op.value_transform),
                               .output = operand(op.output),
                               .heads = width(op.query) / cache.head_size,
                               .kv_heads = cache.kv_heads,
                               .head_size = cache.head_size,
                               .scale = op.scale,
                               .window = op.window,
                               .bounds = op.bounds,
                               .sinks = vector(op.sinks),
                               .relative_keys = vector(op.relative_keys),
                               .cap = op.cap.value_or(0),
                               .q8 = workspace_.q8_caches,
                               .key_cache = workspace_.caches[op.cache].first,
                               .value_cache = workspace_.caches[op.cache].second,
                               .cache_pages = program_.capacity.pages[cache.group],
                               .cache_group = cache.group,
                               .arrivals = workspace_.arrivals};
  last_attention_stored_ = op.key ? op.cache : -1;
  if (op.relative_keys) return add(relative_attention, params, "", op_cost());
  // For the same bits in every step, an op keeps to one kernel.
  if ((plan_.bucket.decode && !device_.batch_invariant) ||
      graph_.values[op.query].rows == Rows::wanted)
    return add_row_attention(params);
  add_span_attention(params);
}

// Whether the next op is attention over keys that are final however early it starts. No attention
// lets a kernel start before all earlier ones are complete, so only the last one's keys are in
// doubt.
bool Scheduler::next_reads_settled_keys() const {
  const auto* next = next_op<op::Attention>();
  return next != nullptr && plan_.bucket.decode && next->cache != last_attention_stored_;
}

void Scheduler::add_row_attention(AttentionParams params) {
  params.follows_append = previous_.stored_keys;
  if (params.key.values.data != nullptr && (!plan_.bucket.decode || device_.batch_invariant)) {
    add(append, params, "append");
    params.key = params.value = {};
    params.follows_append = true;
  }
  if (!device_.batch_invariant)
    params.partials = scratch_.take(plan_decode_splits(device_, params));
  add(decode_attention, params, "", attention_cost());
  previous_.stored_keys = params.key.values.data != nullptr;
}

void Scheduler::add_span_attention(AttentionParams params) {
  auto kernel = prompt_attention;
  bool prepares_queries = false;
  if constexpr (kHopperKernels) {
    const int size = params.head_size;
    const bool hopper = device_.hopper && !params.q8;
    if (hopper && size <= kLargestNarrowHead) kernel = hopper_attention;
    // A short step is done before the wide kernel would have prepared its queries.
    // Its pairs of pages also start where a tile's window does, which differs between batches.
    prepares_queries = hopper && !device_.batch_invariant && params.rows.capacity > kShortStep &&
                       size >= kLargestNarrowHead && size == padded_head_size(size);
    if (prepares_queries) kernel = hopper_wide_attention;
    params.values_in_place = prepares_queries && graph_.whole_sequences &&
                             params.value.norm.gain == nullptr &&
                             params.value.rope.frequencies == nullptr;
  }
  if (!prepares_queries)
    params.queries =
        scratch_rows(params.rows.capacity, params.heads * padded_head_size(params.head_size)).data;
  if (!prepares_queries || params.key.values.data != nullptr) add(append, params, "append");
  add(kernel, params, "", attention_cost());
}

CostOf Scheduler::attention_cost() const {
  const double share_of_bf16 =
      1.0 * cache_page_bytes(kQ8Group, workspace_.q8_caches) / cache_page_bytes(kQ8Group, false);
  return [share_of_bf16, in_bf16 = op_cost()](const Batch& batch) {
    const Cost cost = in_bf16(batch);
    return Cost{cost.bytes * share_of_bf16, cost.flops};
  };
}

HeadInput Scheduler::head_input(std::optional<ValueId> value, const HeadTransform& transform) {
  if (!value) return {};
  return {as_bf16(*value), norm_params(transform.norm), rope_params(transform.rope)};
}

}  // namespace quern::cuda
