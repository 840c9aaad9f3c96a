#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <random>

#include "graph/backend.h"
#include "graph/trace.h"
#include "support/errors.h"

namespace quern {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

// Has opinions and no kernels.
struct Chooser : Backend {
  std::function<bool(Fusion, const Op&)> wants = [](Fusion, const Op&) { return true; };
  bool has_experts = true;

  std::string name() const override { return "chooser"; }
  std::string description() const override { return {}; }
  int64_t available_memory() const override { return 0; }
  double measure_bandwidth() const override { return 0; }
  int step_tokens() const override { return 0; }
  Precision activation_precision() const override { return Precision::bf16; }
  std::optional<std::string> refuses(const Graph&, const Op& op) const override {
    if (has_experts || !std::holds_alternative<op::Experts>(op)) return {};
    return "it has no such kernel";
  }
  bool accepts(Fusion fusion, const Graph&, const Op& op, const Bucket&) const override {
    return wants(fusion, op);
  }
  Footprint footprint(const Program&) const override { return {}; }
  std::unique_ptr<Executor> load(const Program&, const Progress&) const override { return {}; }
};

Weight zeros(int rows, int columns, int matrices = 1) {
  Weight weight = float_weight("w", rows * matrices,
                               std::vector<float>(static_cast<size_t>(matrices) * rows * columns));
  weight.matrices = matrices;
  weight.rows = rows;
  return weight;
}

Tensor project(Tensor x, int outputs) {
  return linear(x, {zeros(outputs, x.width())});
}
Tensor norm(Tensor x, int size = 32) {
  return rms_norm(x, zeros(1, size), 1e-6F);
}

// Attention with head norms, a gated MLP, experts, and a head.
Graph every_op() {
  Graph graph;
  Tensor x = embed(graph, zeros(10, 32));
  const Rotary rotary{{1, 0.5, 0.25, 0.125}};
  Tensor t = norm(x);
  const Tensor query = rope(norm(project(t, 16), 8), rotary);
  const Tensor key = rope(norm(project(t, 8), 8), rotary);
  x = x + project(attention(query, key, project(t, 8), {.head_size = 8}), 32);
  t = norm(x);
  const Tensor gate = project(t, 64);
  x = wanted_rows(x + project(glu(gate, project(t, 64)), 32));
  t = norm(x);
  x = x +
      experts(t, project(t, 4), {{zeros(16, 32, 4)}, {zeros(16, 32, 4)}, {zeros(32, 16, 4)}, 2});
  graph.output = project(norm(x), 10).id;
  return graph;
}

Plan plan_of(const Graph& graph, const Backend& backend, Bucket bucket = {4, 4, true}) {
  return lower(graph, backend, {&bucket, 1})[0];
}

std::vector<std::string> names(const Graph& graph, const Plan& plan) {
  std::vector<std::string> all;
  all.reserve(plan.ops.size());
  for (const Op& op : plan.ops) all.push_back(describe(graph, op));
  return all;
}

TEST(Fusion, LeavesOneOpForEachMatrixAndAttention) {
  const Graph graph = every_op();
  EXPECT_THAT(names(graph, plan_of(graph, Chooser())),
              ElementsAre("embed", "norm+linear[32x32]", "norm+rope+attention", "linear[32x16]+add",
                          "norm+linear[128x32]+glu", "linear[32x64]+add", "norm+linear[4x32]",
                          "norm+experts+add", "norm+linear[10x32]"));
}

TEST(Fusion, ChangesNothingThatTheBackendDeclines) {
  const Graph graph = every_op();
  Chooser backend;
  backend.wants = [](Fusion, const Op&) { return false; };
  EXPECT_EQ(plan_of(graph, backend, {4, 1}).ops.size(), graph.ops.size());
}

TEST(Fusion, KeepsANormThatOneOfItsReadersDeclines) {
  const Graph graph = every_op();
  Chooser backend;
  backend.wants = [](Fusion fusion, const Op& op) {
    return fusion != Fusion::input_norm || !std::holds_alternative<op::Experts>(op);
  };
  EXPECT_THAT(names(graph, plan_of(graph, backend)),
              ::testing::IsSupersetOf({"norm", "linear[4x32]", "experts+add"}));
}

TEST(Fusion, KeepsAValueThatIsReadTwice) {
  Graph graph;
  const Tensor x = embed(graph, zeros(10, 32));
  const Tensor y = project(x, 32);
  graph.output = (x + y + y).id;
  EXPECT_THAT(names(graph, plan_of(graph, Chooser())),
              ElementsAre("embed", "linear[32x32]", "add", "add"));
}

// Two layers as Gemma 4 writes them. The second shares the first's keys, and both read the input.
Graph normed_branches() {
  Graph graph;
  const Tensor embedded = splice(embed(graph, zeros(10, 32)));
  Tensor x = embedded;
  std::optional<std::pair<Tensor, Tensor>> shared;
  for (int layer = 0; layer < 2; ++layer) {
    const Tensor t = norm(x);
    Tensor query = project(t, 16);
    if (layer == 0) {
      shared = {project(t, 8), norm(project(t, 8), 8)};
      query = wanted_rows(query);
      x = wanted_rows(x);
    }
    x = x + norm(project(attention(query, shared->first, shared->second, {.head_size = 8}), 32));
    const Tensor own = wanted_rows(project(embedded, 24));
    x = scale(x + norm(project(glu(project(x, 8), own, kGelu, 16), 32)), 0.5F);
  }
  graph.output = project(norm(x), 10).id;
  return graph;
}

TEST(Fusion, MovesNormedSumsIntoTheLinearsThatReadThem) {
  const Graph graph = normed_branches();
  EXPECT_THAT(
      names(graph, plan_of(graph, Chooser())),
      ElementsAre("embed", "norm+linear[32x32]", "attention", "linear[32x16]", "linear[24x32]",
                  "norm+add+linear[8x32]+glu", "linear[32x8]", "norm+add+scale+norm+linear[16x32]",
                  "shared attention", "linear[32x16]", "linear[24x32]", "norm+add+linear[8x32]+glu",
                  "linear[32x8]", "norm+add+scale+norm+linear[10x32]"));
}

TEST(Fusion, MovesClampsIntoWhatComesBefore) {
  Graph graph;
  const auto clipped = [](Tensor x) { return clamp(x, {-1, 1}); };
  Tensor x = embed(graph, zeros(10, 32));
  x = x + norm(project(clipped(attention(x, x, x, {.head_size = 8})), 32));
  const Tensor t = norm(x);
  const Tensor gate = project(clipped(t), 64);
  graph.output = project(clipped(glu(gate, project(clipped(t), 64))), 32).id;
  EXPECT_THAT(names(graph, plan_of(graph, Chooser(), {4, 4})),
              ElementsAre("embed", "attention+clamp", "linear[32x32]", "norm+add+norm+clamp",
                          "linear[128x32]+glu+clamp", "linear[32x64]"));
}

// Two modulated branches. With `early`, the second's factors are made before the first branch.
Graph modulated_branches(bool early) {
  Graph graph;
  Tensor x = input(graph, 32);
  const Tensor time = condition(graph, 8);
  const Tensor first = project(time, 64);
  const auto second =
      early ? std::optional(project(apply(time, Function::silu), 64)) : std::nullopt;
  const auto add_branch = [&](Tensor factors) {
    const Tensor in = modulate(norm(x), factors, 0, Modulation::Form::one_plus);
    x = x + modulate(norm(project(in, 32)), factors, 32, Modulation::Form::tanh);
  };
  add_branch(first);
  add_branch(second ? *second : project(apply(time, Function::silu), 64));
  graph.output = x.id;
  return graph;
}

TEST(Fusion, MovesAModulatedNormIntoASumOnlyIfItsFactorsAreReady) {
  const Graph early = modulated_branches(true);
  EXPECT_THAT(names(early, plan_of(early, Chooser(), {4, 0})),
              ElementsAre("input", "input", "linear[64x8]", "activation", "linear[64x8]",
                          "norm+modulate", "linear[32x32]", "norm+modulate+add+norm+modulate",
                          "linear[32x32]", "norm+modulate+add"));
  const Graph late = modulated_branches(false);
  EXPECT_THAT(names(late, plan_of(late, Chooser(), {4, 0})),
              ElementsAre("input", "input", "linear[64x8]", "norm+modulate", "linear[32x32]",
                          "norm+modulate+add", "activation", "linear[64x8]", "norm+modulate",
                          "linear[32x32]", "norm+modulate+add"));
}

TEST(Fusion, LeavesTwoOpsForEachHalfOfAResnet) {
  Graph graph;
  const Planes x = enlarge({input(graph, 8), 6, {2, 3}});
  const Planes normed = group_norm(x, 2, zeros(1, 8), zeros(1, 8), 1e-6F);
  const Planes branch = filter(x.with(apply(normed.values, Function::silu)), {zeros(8, 72)});
  graph.output = (x.values + branch.values).id;
  EXPECT_THAT(
      names(graph, plan_of(graph, Chooser(), {6, 0})),
      ElementsAre("input", "enlarge[3x2]", "group norm[6x4]+silu", "filter[8x72 at 6x4]+add"));
}

TEST(Lowering, NamesAnOpThatTheBackendLacks) {
  Chooser backend;
  backend.has_experts = false;
  EXPECT_EQ(error_of([&] { plan_of(every_op(), backend); }),
            "the chooser backend cannot run this model's experts: it has no such kernel");
}

TEST(Trace, RefusesBoundsOnExperts) {
  Graph graph;
  const Tensor x = embed(graph, zeros(10, 32));
  const Dense bounded{.weight = zeros(32, 16, 4), .bounds = {-1, 1}};
  EXPECT_THAT(error_of([&] {
                experts(x, project(x, 4), {{zeros(16, 32, 4)}, {zeros(16, 32, 4)}, bounded, 2});
              }),
              ::testing::HasSubstr("experts have no bounds"));
}

TEST(Trace, ChecksShapes) {
  Graph graph;
  const Tensor x = embed(graph, zeros(10, 32));
  EXPECT_THAT(error_of([&] { linear(x, {zeros(8, 16)}); }),
              HasSubstr("takes 16 inputs, but is given 32"));
  EXPECT_THAT(error_of([&] { norm(x, 5); }),
              HasSubstr("a gain of 5 does not divide a width of 32"));
  EXPECT_THAT(error_of([&] { x + project(x, 8); }), HasSubstr("widths 32 and 8"));
  EXPECT_THAT(error_of([&] { attention(x, x, x, {.head_size = 12}); }), HasSubstr("heads of 12"));
  EXPECT_THAT(error_of([&] { modulate(x, x, 0, Modulation::Form::tanh); }),
              HasSubstr("needs one row"));
  const Planes picture{x, 6, {2, 3}};
  EXPECT_THAT(error_of([&] { filter(picture, {zeros(8, 64)}); }), HasSubstr("takes 64 inputs"));
  EXPECT_THAT(error_of([&] { filter(picture, {zeros(8, 32)}, 2); }),
              HasSubstr("3 by 2 pixels in strides of 2"));
  EXPECT_THAT(error_of([&] { group_norm(picture, 5, zeros(1, 32), zeros(1, 32), 0); }),
              HasSubstr("do not make 5 groups"));
}

// Replays a plan on the arena's bytes: each op must find its inputs as their writers left them.
void expect_values_survive(const Graph& graph, const Plan& plan) {
  std::vector<ValueId> owners(plan.arena_bytes, -1);
  const auto bytes_of = [&](ValueId id) {
    const Value& value = graph.values[id];
    const size_t size = plan.slots[id].precision == Precision::f32 ? 4 : 2;
    return std::span(owners).subspan(plan.slots[id].offset,
                                     size * plan.bucket.rows(value.rows) * value.width);
  };
  const auto intact = [&](ValueId id) {
    return std::ranges::all_of(bytes_of(id), [&](ValueId owner) { return owner == id; });
  };
  for (const Op& op : plan.ops) {
    for (const ValueId output : outputs_of(op)) std::ranges::fill(bytes_of(output), output);
    for (const ValueId input : inputs_of(op)) ASSERT_TRUE(intact(input)) << describe(graph, op);
  }
  EXPECT_TRUE(intact(plan.output));
}

TEST(Arena, KeepsEveryValueUntilItsLastUseUnderAnyChoiceOfFusions) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  Chooser backend;
  backend.wants = [&](Fusion, const Op&) { return random() % 2 == 0; };
  for (int trial = 0; trial < 400; ++trial) {
    const Graph graph = trial % 6 < 2   ? every_op()
                        : trial % 6 < 4 ? normed_branches()
                                        : modulated_branches(trial % 12 < 6);
    const int tokens = 1 + trial % 13;
    expect_values_survive(
        graph,
        plan_of(graph, backend, trial % 2 == 0 ? Bucket{tokens, tokens, true} : Bucket{tokens, 1}));
  }
}

TEST(Arena, DoesNotGrowWithDepth) {
  const auto bytes = [](int layers) {
    Graph graph;
    Tensor x = embed(graph, zeros(10, 32));
    for (int layer = 0; layer < layers; ++layer) x = x + project(project(norm(x), 128), 32);
    graph.output = x.id;
    return plan_of(graph, Chooser(), {64, 64}).arena_bytes;
  };
  EXPECT_EQ(bytes(40), bytes(4));
}

}  // namespace
}  // namespace quern
