#include "conformance/attention_cases.h"

#include <algorithm>
#include <cmath>

namespace quern::conformance {
namespace {

Tensor transformed(Scenario& scenario, const Heads& heads, Tensor x) {
  if (heads.normed) x = scenario.normed(x, heads.size);
  return heads.rotated ? scenario.rotated(x, heads.size) : x;
}

}  // namespace

Tensor queries(Scenario& scenario, const Heads& heads) {
  const Tensor x = scenario.input(heads.kv_heads * heads.group * heads.size);
  return transformed(scenario, heads, heads.narrowed ? wanted_rows(x) : x);
}

void consume(Scenario& scenario, Tensor mixed) {
  linear(mixed, scenario.layer(kBf16, 8, mixed.width()));
}

void trace(Scenario& scenario, const Heads& heads) {
  const Tensor query = queries(scenario, heads);
  const Tensor key = transformed(scenario, heads, scenario.input(heads.kv_heads * heads.size));
  Tensor value = scenario.input(heads.kv_heads * heads.size);
  if (heads.normed_values) value = scenario.normed(value, heads.size);
  AttentionOptions options{.head_size = heads.size, .window = heads.window};
  if (heads.sinks) {
    options.sinks = scenario.random.uniform(1, heads.kv_heads * heads.group, -1, 5);
    options.scale = 0.8F / std::sqrt(static_cast<float>(heads.size));
  }
  consume(scenario, attention(query, key, value, options));
}

void trace(Scenario& scenario, const Heads& heads, const Schedule& schedule) {
  trace(scenario, heads);
  scenario.add_sequences(schedule);
}

void set_up_shared_keys(Scenario& scenario, Heads heads, bool stored_by_wanted_rows) {
  // Values are the keys before their transform, as in Gemma 4's larger models.
  const Tensor source = scenario.input(heads.kv_heads * heads.size);
  const Tensor key = transformed(scenario, heads, source);
  const Tensor value = scenario.normed(source, heads.size);
  for (const bool narrowed : {stored_by_wanted_rows, false, true}) {
    heads.narrowed = narrowed;
    consume(scenario, attention(queries(scenario, heads), key, value,
                                {.head_size = heads.size, .window = heads.window}));
  }
  scenario.add_sequences({{0, 61, 600}, {{20, 3, 0}, {70, 2, 9}, {5, 1, 1}, {1, 1, 1}, {0, 1, 0}}});
  const auto checked = std::ranges::find_if(scenario.steps, &Step::checked);
  checked[0].want({});
  checked[1].want({0, 1, 30, 68, 69, 80});
  checked[2].want({4});
}

void set_up_blocks(Scenario& scenario, int size, int behind) {
  const Tensor key = splice(scenario.input(size));
  const Tensor value = scenario.input(size);
  for (const bool narrowed : {false, true}) {
    const Tensor query =
        queries(scenario, {.size = size, .kv_heads = 1, .group = 2, .narrowed = narrowed});
    consume(scenario,
            attention(query, key, value, {.head_size = size, .window = {behind, 0, true}}));
  }
  scenario.add_sequences({{0, 100, 7}, {{230, 40, 1}, {1, 1, 1}}});
  Step& step = *std::ranges::find_if(scenario.steps, &Step::checked);
  // Two blocks that touch, rows that are no block, and a block at each end of a span.
  scenario.supply(step, 3, 140, true);
  scenario.supply(step, 143, 9, true);
  scenario.supply(step, 160, 30);
  scenario.supply(step, 220, 10, true);
  scenario.supply(step, 230, 33, true);
  step.want({2, 3, 142, 143, 161, 229, 231, 270});
}

}  // namespace quern::conformance
