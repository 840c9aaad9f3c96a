// Runs a checkpoint through the engine, to be compared with the answers that tests/oracle recorded.
#pragma once

#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/safetensors.h"
#include "graph/backend.h"

namespace quern::testing {

// Bounds on the relative error of a row of logits, with random weights.
constexpr double kReferenceWorstRow = 2e-4;
constexpr double kTunedMedianRow = 5e-2;
constexpr double kTunedToOracleBf16 = 3;  // with float weights

inline const std::filesystem::path kTinyModels = "tests/fixtures/models";
inline const std::vector<std::string> kDevices{"reference", "cpu", "cuda", "vulkan"};

/// One tensor of an `.answers` file, which is in the safetensors format.
template <typename T>
std::vector<T> read_answer(const std::filesystem::path& file, const std::string& name) {
  const StoredTensor tensor = read_safetensors(file).at(name);
  std::vector<T> values(saturating_product(tensor.shape));
  std::memcpy(values.data(), tensor.data, values.size() * sizeof(T));
  return values;
}

struct TinyAnswers {
  explicit TinyAnswers(const std::string& name);

  std::vector<TokenId> ids;
  std::vector<float> logits;
  double bf16_error = 0;  // the median row of the oracle itself, run in bf16
};

bool has_float_weights(const Checkpoint& checkpoint);

/// Why the device cannot be opened on this machine, if it cannot.
std::optional<std::string> why_unavailable(const std::string& device);

/// Logits for every token, in steps of at most `step` tokens.
std::vector<float> run_model(const Checkpoint& checkpoint, const std::string& device,
                             const std::vector<TokenId>& ids, int step,
                             const BackendOptions& options = {});

struct RowErrors {
  double median = 0;
  double worst = 0;
  double worst_page = 0;  // the largest median of one cache page, so that late errors cannot hide
};

/// Of |actual - expected| / |expected|. A row that is not finite counts as infinitely wrong.
RowErrors compare_rows(const std::vector<float>& actual, const std::vector<float>& expected,
                       size_t rows);

/// "gpt-oss/metal" becomes "gpt_oss_metal".
std::string test_name(std::string text);

}  // namespace quern::testing
