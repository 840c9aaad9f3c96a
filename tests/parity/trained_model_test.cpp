// Trained weights have outliers and sharp attention that random ones lack.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "checkpoint/hub.h"
#include "parity/oracle.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

constexpr const char* kModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr const char* kAnswers = "tests/fixtures/smollm2.answers";
constexpr double kReferenceKl = 1e-6;
constexpr double kTunedKl = 0.002;
constexpr double kQuantizedKl = 0.01;
constexpr double kEightBitKl = 0.01;
constexpr double kFourBitKl = 0.3;

std::vector<double> softmax(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  std::vector<double> shares;
  for (const float logit : logits) shares.push_back(std::exp(logit - largest));
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

// Over the oracle's likeliest tokens, and all the others as one last outcome.
double divergence(std::span<const float> expected, std::span<const TokenId> likeliest,
                  std::span<const float> actual) {
  const std::vector<double> oracle = softmax(expected);
  std::vector<double> ours = softmax(actual);
  double sum = 0;
  for (size_t i = 0; i < likeliest.size(); ++i) {
    sum += oracle[i] * std::log(oracle[i] / std::exchange(ours[likeliest[i]], 0));
  }
  const double others = std::accumulate(ours.begin(), ours.end(), 0.0);
  return sum + oracle.back() * std::log(oracle.back() / others);
}

template <typename T>
std::span<const T> row_of(const std::vector<T>& values, size_t row, size_t rows) {
  return std::span(values).subspan(row * (values.size() / rows), values.size() / rows);
}

double mean_divergence(const Checkpoint& checkpoint, const std::string& device, int step,
                       const BackendOptions& options) {
  const auto ids = read_answer<TokenId>(kAnswers, "ids");
  const auto likeliest = read_answer<TokenId>(kAnswers, "likeliest");
  const auto expected = read_answer<float>(kAnswers, "logits");
  const std::vector<float> actual = run_model(checkpoint, device, ids, step, options);

  const size_t rows = ids.size();
  double mean = 0;
  for (size_t row = 0; row < rows; ++row) {
    mean += divergence(row_of(expected, row, rows), row_of(likeliest, row, rows),
                       row_of(actual, row, rows)) /
            static_cast<double>(rows);
  }
  fmt::print("mean KL {:.1e} over {} tokens\n", mean, rows);
  return mean;
}

// Over the whole vocabulary.
double mean_divergence(const std::vector<float>& expected, const std::vector<float>& actual,
                       size_t rows) {
  double sum = 0;
  for (size_t row = 0; row < rows; ++row) {
    const std::vector<double> truth = softmax(row_of(expected, row, rows));
    const std::vector<double> ours = softmax(row_of(actual, row, rows));
    for (size_t i = 0; i < truth.size(); ++i) sum += truth[i] * std::log(truth[i] / ours[i]);
  }
  return sum / static_cast<double>(rows);
}

// MLX's 4-bit form: each group's sixteen values run from its least to its largest.
Weight as_mlx(const Weight& weight) {
  constexpr Encoding kEncoding{Type::affine, 4, 64, Type::bf16};
  struct Planes {
    std::vector<uint8_t> codes;
    std::vector<uint16_t> scales;
    std::vector<uint16_t> offsets;
  };
  const auto planes = std::make_shared<Planes>();
  const std::vector<float> values = unpack(weight);
  for (auto group = values.begin(); group != values.end(); group += kEncoding.group) {
    const auto [least, largest] = std::ranges::minmax(std::span(group, kEncoding.group));
    const float scale = from_bf16(planes->scales.emplace_back(to_bf16((largest - least) / 15)));
    const float offset = from_bf16(planes->offsets.emplace_back(to_bf16(least)));
    const auto code = [&](int i) {
      return std::clamp(std::lround((group[i] - offset) / scale), 0L, 15L);
    };
    for (int i = 0; i < kEncoding.group; i += 2) {
      planes->codes.push_back(static_cast<uint8_t>(code(i) | code(i + 1) << 4));
    }
  }
  const Row start{planes->codes.data(), reinterpret_cast<const uint8_t*>(planes->scales.data()),
                  reinterpret_cast<const uint8_t*>(planes->offsets.data())};
  return dense_weight(weight.name, kEncoding, 1, weight.rows, weight.columns, start, planes);
}

Checkpoint open_quantized(const std::filesystem::path& path, Type type) {
  if (type != Type::affine) return open_checkpoint(path, {.quantize = type});
  Checkpoint checkpoint = open_checkpoint(path);
  for (auto& [name, weight] : checkpoint.tensors) {
    if (weight.rows > 1) weight = as_mlx(weight);
  }
  return checkpoint;
}

template <typename Parameter>
class WithSmolLM2 : public ::testing::TestWithParam<Parameter> {
 protected:
  void SetUp() override {
    try {
      path_ = locate_model(kModel, Need::model, {});
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::filesystem::path path_;
};

class SmolLM2 : public WithSmolLM2<std::tuple<std::string, int>> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(device_)) GTEST_SKIP() << *reason;
    WithSmolLM2::SetUp();
  }

  double divergence_with(const OpenOptions& opening, const BackendOptions& options = {}) const {
    return mean_divergence(open_checkpoint(path_, opening), device_, std::get<1>(GetParam()),
                           options);
  }

  const std::string device_ = std::get<0>(GetParam());
};

TEST_P(SmolLM2, MatchesTransformers) {
  EXPECT_LE(divergence_with({}), device_ == "reference" ? kReferenceKl : kTunedKl);
}

TEST_P(SmolLM2, StaysCloseWhenQuantizedAtLoad) {
  const double eight_bits = divergence_with({.quantize = Type::q8_0});
  const double four_bits = divergence_with({.quantize = Type::q4_0});
  EXPECT_LE(eight_bits, kEightBitKl);
  EXPECT_LE(four_bits, kFourBitKl);
  EXPECT_GT(four_bits, eight_bits);
}

TEST_P(SmolLM2, StaysCloseWithAnEightBitCache) {
  if (!testing::has_q8_cache(device_)) GTEST_SKIP() << "it has no 8-bit cache";
  const double eight_bits = divergence_with({}, {.cache = CacheFormat::q8});
  EXPECT_LE(eight_bits, kEightBitKl);
  EXPECT_GT(eight_bits, divergence_with({}));
}

// The reference has one kernel for every step size; the others have two kinds.
INSTANTIATE_TEST_SUITE_P(, SmolLM2,
                         ::testing::Values(std::tuple{"reference", 64}, std::tuple{"cpu", 64},
                                           std::tuple{"cpu", 1}, std::tuple{"cuda", 64},
                                           std::tuple{"cuda", 1}),
                         [](const auto& test) {
                           return fmt::format("{}_steps_of_{}", std::get<0>(test.param),
                                              std::get<1>(test.param));
                         });

using QuantizedSmolLM2 = WithSmolLM2<Type>;

// On the same stored weights, so that only the backend's own roundings count.
TEST_P(QuantizedSmolLM2, MatchesTheReference) {
  constexpr int kStep = 64;
  const Checkpoint checkpoint = open_quantized(path_, GetParam());
  const auto ids = read_answer<TokenId>(kAnswers, "ids");
  const std::vector<float> expected = run_model(checkpoint, "reference", ids, kStep);
  for (const std::string& device : kDevices) {
    if (device == "reference" || why_unavailable(device)) continue;
    const double mean =
        mean_divergence(expected, run_model(checkpoint, device, ids, kStep), ids.size());
    fmt::print("{}: mean KL {:.1e} over {} tokens\n", device, mean, ids.size());
    EXPECT_LE(mean, kQuantizedKl) << device;
  }
}

INSTANTIATE_TEST_SUITE_P(, QuantizedSmolLM2,
                         ::testing::Values(Type::q4_0, Type::q8_0, Type::affine),
                         [](const auto& test) {
                           return test.param == Type::affine ? "MLX" : to_string({test.param});
                         });

}  // namespace
}  // namespace quern::testing
