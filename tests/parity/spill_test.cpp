// Tiny models shared between each device and the CPU, in every way that a memory plan can choose.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <set>

#include "engine/devices.h"
#include "engine/memory_plan.h"
#include "engine/paged_cache.h"
#include "engine/split_executor.h"
#include "parity/oracle.h"

namespace quern::testing {
namespace {

constexpr int kLargeStep = 64;

struct Divided {
  Program program;
  Spill spill;
};

class Spilled : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    const std::string& device = std::get<0>(GetParam());
    if (const auto reason = why_unavailable(device)) GTEST_SKIP() << *reason;
    backend_ = open_backend(device, {});
    whole_ =
        plan_memory(network_, *backend_, {.scored_rows = kLargeStep, .context = length()}).program;
    spiller_ = std::make_unique<Spiller>(network_.graph, *backend_, BackendOptions{.threads = 1});
  }

  int length() const { return static_cast<int>(answers_.ids.size()); }

  Divided divide(int moves) const {
    std::vector<Bucket> buckets;
    buckets.reserve(whole_.plans.size());
    for (const Plan& plan : whole_.plans) buckets.push_back(plan.bucket);
    Divided divided;
    divided.spill = spiller_->divide(moves, buckets, divided.program);
    divided.program.capacity = divided.spill.program.capacity = whole_.capacity;
    return divided;
  }

  // Steps of every kind take turns, so each reads what the others have cached.
  std::vector<float> logits_of(const Divided& divided) const {
    const Program& program = divided.program;
    const auto executor = load_split(*backend_, program, divided.spill, {});
    PagedCache cache(program);
    Lease lease = cache.lease(length());
    const size_t width = network_.vocabulary();
    std::vector<float> logits(length() * width);
    Batch batch;
    for (int done = 0, turn = 0; done < length(); ++turn) {
      const int count = std::min(std::array{40, 1, 5, 1, 16}.at(turn % 5), length() - done);
      batch.clear(cache.groups());
      cache.add_span(batch, lease, count);
      batch.tokens.assign(&answers_.ids[done], &answers_.ids[done] + count);
      batch.wanted.resize(count);
      std::iota(batch.wanted.begin(), batch.wanted.end(), 0);
      const int plan = program.plan_for(batch);
      executor->submit(plan, batch);
      executor->collect();
      executor->read(plan, program.plans[plan].output, {&logits[done * width], count * width});
      done += count;
    }
    return logits;
  }

  const std::string name_ = std::get<1>(GetParam());
  const Network network_ = trace_network(open_checkpoint(kTinyModels / name_));
  const TinyAnswers answers_{std::filesystem::path(name_).stem()};
  std::unique_ptr<Backend> backend_;
  Program whole_;
  std::unique_ptr<Spiller> spiller_;
};

TEST_P(Spilled, MatchesTransformersAfterAnyNumberOfMoves) {
  const int most = spiller_->most_moves();
  for (const int moves : std::set{0, 1, most / 3, most / 2, 2 * most / 3, most - 1, most}) {
    const Divided divided = divide(moves);
    EXPECT_EQ(divided.program.visits.empty(), moves == 0);
    const RowErrors errors = compare_rows(logits_of(divided), answers_.logits, length());
    fmt::print("{}: median {:.1e}\n", divided.spill.contents(), errors.median);
    EXPECT_LE(errors.worst_page, kTunedMedianRow) << divided.spill.contents();
  }
}

TEST_P(Spilled, LeavesAGpuLessToHold) {
  if (!backend_->is_gpu()) GTEST_SKIP() << "it holds no copy of the weights";
  const Footprint whole = backend_->footprint(whole_);
  const Footprint one = backend_->footprint(divide(1).program);
  const Footprint all = backend_->footprint(divide(spiller_->most_moves()).program);
  EXPECT_LT(one.weights, whole.weights);
  EXPECT_LE(all.weights, one.weights);
  EXPECT_EQ(one.cache, whole.cache);
  EXPECT_EQ(all.cache, 0);
}

std::vector<std::string> devices() {
  std::vector<std::string> names = kDevices;
  std::erase(names, "cpu");  // `reference` stands in for a GPU
  return names;
}

INSTANTIATE_TEST_SUITE_P(
    , Spilled,
    ::testing::Combine(::testing::ValuesIn(devices()),
                       ::testing::Values("gpt-oss", "llama", "gemma4-e-q4.gguf", "gemma4-experts")),
    [](const auto& test) {
      return test_name(std::get<0>(test.param) + " " + std::get<1>(test.param));
    });

}  // namespace
}  // namespace quern::testing
