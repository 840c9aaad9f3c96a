#include "engine/doubles.h"

#include <cmath>
#include <map>
#include <random>
#include <set>
#include <string>

#include "base/error.h"
#include "engine/devices.h"
#include "graph/trace.h"

namespace quern::testing {
namespace {

constexpr int kWidth = 64;

int64_t resident_bytes(const Program& program) {
  std::set<WeightId> held;
  for (const Plan& plan : program.plans) {
    for (const Op& op : plan.ops) {
      const auto* embed = std::get_if<op::Embed>(&op);
      if (program.visit_of(op) || (embed != nullptr && embed->mapped)) continue;
      for (const WeightId id : weights_of(op)) held.insert(id);
    }
  }
  int64_t bytes = 0;
  for (const WeightId id : held) bytes += program.graph.weights[id].bytes();
  return bytes;
}

class DisguisedBackend final : public Backend {
 public:
  explicit DisguisedBackend(Disguise disguise)
      : disguise_(std::move(disguise)), inner_(open_backend(disguise_.device, {.threads = 1})) {}

  std::string name() const override { return "double"; }
  std::string description() const override { return inner_->description(); }
  int64_t available_memory() const override {
    if (disguise_.gpu_memory != nullptr) return *disguise_.gpu_memory;
    return disguise_.memory.value_or(inner_->available_memory());
  }
  bool is_gpu() const override { return disguise_.gpu_overhead.has_value(); }
  int64_t overhead() const override { return disguise_.gpu_overhead.value_or(0); }
  double measure_bandwidth() const override { return inner_->measure_bandwidth(); }
  int step_tokens() const override { return disguise_.step_tokens; }
  Precision activation_precision() const override { return inner_->activation_precision(); }
  std::optional<std::string> refuses(const Graph& graph, const Op& op) const override {
    return inner_->refuses(graph, op);
  }
  bool accepts(Fusion fusion, const Graph& graph, const Op& fused,
               const Bucket& bucket) const override {
    return inner_->accepts(fusion, graph, fused, bucket);
  }
  Footprint footprint(const Program& program) const override {
    Footprint bytes = inner_->footprint(program);
    if (is_gpu()) bytes.weights = resident_bytes(program);
    return bytes;
  }
  std::unique_ptr<Executor> load(const Program& program, const Progress& progress) const override {
    if (disguise_.gpu_memory != nullptr && footprint(program).total() > available_memory())
      fail(Fault::out_of_memory, "the double is full");
    auto executor = inner_->load(program, progress);
    return disguise_.wrap ? disguise_.wrap(program, std::move(executor)) : std::move(executor);
  }

 private:
  Disguise disguise_;
  std::unique_ptr<Backend> inner_;
};

}  // namespace

Network small_network(const std::vector<int>& windows) {
  uint32_t seed = 0;
  const auto matrix = [&](const std::string& name, int rows, float spread) {
    std::vector<float> values(static_cast<size_t>(rows) * kWidth);
    std::mt19937 random(++seed);
    std::normal_distribution<float> normal(0, spread);
    for (float& value : values) value = normal(random);
    return float_weight(name, rows, std::move(values));
  };
  const auto dense = [&](const std::string& name, int rows = kWidth) {
    return Dense{matrix(name, rows, 1 / std::sqrt(float{kWidth}))};
  };

  Network network{.family = "small", .context = kTrainedContext};
  // The residual stream is several times what a layer adds to it, as in trained models.
  Tensor x = embed(network.graph, matrix("embedding", kVocabulary, 4));
  for (const int behind : windows) {
    const std::string layer = "layer" + std::to_string(network.layers++);
    const Tensor normed = rms_norm(x, matrix(layer + ".norm", 1, 1.5F), 1e-5F);
    const Tensor query = linear(normed, dense(layer + ".query"));
    const Tensor key = linear(normed, dense(layer + ".key"));
    const Tensor value = linear(normed, dense(layer + ".value"));
    const Tensor mixed = attention(query, key, value, {.head_size = 32, .window = {behind}});
    x = x + linear(mixed, dense(layer + ".output"));
  }
  const Tensor last = rms_norm(wanted_rows(x), matrix("norm", 1, 1), 1e-5F);
  network.graph.output = linear(last, dense("head", kVocabulary)).id;
  return network;
}

std::unique_ptr<Backend> disguised_backend(Disguise disguise) {
  return std::make_unique<DisguisedBackend>(std::move(disguise));
}

void Outcome::take(const Event& event) {
  if (event.token != kNoToken && !event.of_prompt) tokens.push_back(event.token);
  finish = event.finish;
  cached_tokens = event.cached_tokens;
  if (event.odds == nullptr) return;
  odds.emplace_back(event.odds->drawn.token, event.odds->drawn.logprob);
  for (const Odds::Entry& entry : event.odds->alternatives) {
    if (entry.token != kNoToken) odds.emplace_back(entry.token, entry.logprob);
  }
}

std::vector<Outcome> run_all(Generator& generator, const std::vector<Request>& requests) {
  std::map<RequestId, size_t> places;
  for (const Request& request : requests) places.emplace(generator.add(request), places.size());
  std::vector<Outcome> outcomes(requests.size());
  while (!generator.idle()) {
    for (const Event& event : generator.step()) outcomes[places.at(event.request)].take(event);
  }
  return outcomes;
}

}  // namespace quern::testing
