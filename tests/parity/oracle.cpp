#include "parity/oracle.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>
#include <span>

#include "base/error.h"
#include "engine/devices.h"
#include "engine/score.h"
#include "support/devices.h"

namespace quern::testing {
namespace {

double median(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

}  // namespace

TinyAnswers::TinyAnswers(const std::string& name) {
  const std::filesystem::path file = kTinyModels / (name + ".answers");
  ids = read_answer<TokenId>(file, "ids");
  logits = read_answer<float>(file, "logits");
  bf16_error = read_answer<float>(file, "bf16_error").front();
}

bool has_float_weights(const Checkpoint& checkpoint) {
  return std::ranges::all_of(
      checkpoint.tensors, [](const auto& named) { return is_float(named.second.encoding.type); });
}

std::optional<std::string> why_unavailable(const std::string& device) {
  try {
    open_backend(device, {});
  } catch (const Error& error) {
    if (!may_be_missing(device)) throw;
    return error.what();
  }
  return {};
}

std::vector<float> run_model(const Checkpoint& checkpoint, const std::string& device,
                             const std::vector<TokenId>& ids, int step,
                             const BackendOptions& options) {
  Model model(trace_network(checkpoint), open_backend(device, options),
              {.scored_rows = step, .context = static_cast<int>(ids.size())});
  if (model.plan().step_tokens < step) {
    fail(Fault::internal, "asked for steps of {} tokens, got {}", step, model.plan().step_tokens);
  }
  std::vector<float> logits;
  score(model, ids, [&](std::span<const float> rows) {
    logits.insert(logits.end(), rows.begin(), rows.end());
  });
  return logits;
}

RowErrors compare_rows(const std::vector<float>& actual, const std::vector<float>& expected,
                       size_t rows) {
  if (actual.size() != expected.size()) {
    fail(Fault::internal, "expected {} logits, got {}", expected.size(), actual.size());
  }
  const size_t width = expected.size() / rows;
  std::vector<double> errors;
  for (size_t row = 0; row < rows; ++row) {
    double difference = 0;
    double size = 0;
    for (size_t i = row * width; i < (row + 1) * width; ++i) {
      difference += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    errors.push_back(std::isfinite(difference) ? std::sqrt(difference / size)
                                               : std::numeric_limits<double>::infinity());
  }
  RowErrors result{.median = median(errors), .worst = std::ranges::max(errors)};
  for (size_t first = 0; first < rows; first += kPageSize) {
    const auto page = std::span(errors).subspan(first, std::min<size_t>(kPageSize, rows - first));
    result.worst_page = std::max(result.worst_page, median(page));
  }
  return result;
}

std::string test_name(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return text;
}

}  // namespace quern::testing
