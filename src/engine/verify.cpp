#include "engine/verify.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "base/error.h"
#include "engine/devices.h"
#include "engine/paged_cache.h"
#include "engine/request.h"

namespace quern {
namespace {

/// A model that takes one sequence an op at a time.
class Stepper {
 public:
  Stepper(Model& model, const Progress& progress)
      : program_(model.program()),
        executor_(model.load(progress)),
        cache_(program_, model.context()) {}

  void begin(std::span<const TokenId> tokens) {
    cache_.begin_step(batch_);
    cache_.add_span(batch_, 0, static_cast<int>(tokens.size()));
    batch_.tokens.assign(tokens.begin(), tokens.end());
    batch_.wanted.push_back(batch_.rows(Rows::tokens) - 1);
    plan_ = program_.plan_for(batch_);
  }

  const Graph& graph() const { return program_.graph; }
  const std::vector<Op>& ops() const { return program_.plans[plan_].ops; }
  void run(int op) { executor_.run_op(plan_, op, batch_); }
  void write(ValueId value, std::span<const float> rows) { executor_.write(plan_, value, rows); }

  std::vector<float> read(ValueId id) {
    const Value& value = graph().values[id];
    std::vector<float> rows(static_cast<size_t>(batch_.rows(value.rows)) * value.width);
    executor_.read(plan_, id, rows);
    return rows;
  }

 private:
  const Program& program_;
  Executor& executor_;
  PagedCache cache_;
  Batch batch_;
  int plan_ = 0;
};

/// The reference's values for one step. They are computed when first asked for and kept no longer
/// than the device's ops need them, so a large model takes little memory and a fault shows early.
class ReferenceValues {
 public:
  ReferenceValues(Stepper& reference, const std::vector<Op>& device_ops)
      : reference_(reference),
        values_(reference.graph().values.size()),
        last_use_(values_.size(), kUnused) {
    for (int op = 0; op < std::ssize(device_ops); ++op) {
      for (const ValueId value : inputs_of(device_ops[op])) last_use_[value] = op;
      for (const ValueId value : outputs_of(device_ops[op])) last_use_[value] = op;
    }
  }

  std::span<const float> get(ValueId wanted) {
    while (values_[wanted].empty()) {
      const Op& op = reference_.ops().at(next_op_);
      reference_.run(next_op_++);
      for (const ValueId value : outputs_of(op)) {
        if (last_use_[value] != kUnused) values_[value] = reference_.read(value);
      }
    }
    return values_[wanted];
  }

  void forget_after(int device_op) {
    for (size_t value = 0; value < values_.size(); ++value) {
      if (last_use_[value] == device_op) values_[value] = std::vector<float>();
    }
  }

 private:
  static constexpr int kUnused = -1;

  Stepper& reference_;
  std::vector<std::vector<float>> values_;
  std::vector<int> last_use_;
  int next_op_ = 0;
};

std::optional<ValueId> fused_residual(const Op& op) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) return linear->residual;
  if (const auto* experts = std::get_if<op::Experts>(&op)) return experts->residual;
  return {};
}

// A weight that tells which layer an op is in, as the frequencies of a rotation would not.
std::optional<WeightId> landmark_of(const Op& op) {
  if (std::holds_alternative<op::Rotate>(op) || std::holds_alternative<op::Attention>(op))
    return {};
  const std::vector<WeightId> weights = weights_of(op);
  return weights.empty() ? std::nullopt : std::optional(weights.front());
}

// A residual is often far larger than what is added to it, and would hide a wrong product.
void compare_rows(std::span<const float> actual, std::span<const float> expected,
                  std::span<const float> residual, size_t width, OpCheck& check) {
  constexpr double kResidualRounding = 1e-4;  // of its size: a sum cannot show less than this
  for (size_t first = 0; first < expected.size(); first += width) {
    double difference = 0;
    double size = 0;
    for (size_t at = first; at < first + width; ++at) {
      const double base = residual.empty() ? 0 : residual[at];
      difference += std::pow(double{actual[at]} - expected[at], 2);
      size += std::pow(expected[at] - base, 2) + std::pow(kResidualRounding * base, 2);
    }
    double error = difference == 0 ? 0 : std::sqrt(difference / size);
    if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
    if (error > check.error) {
      check.error = error;
      check.row = static_cast<int>(first / width);
    }
  }
}

void check_op(Stepper& device, ReferenceValues& reference, OpCheck& check) {
  const Op& op = device.ops()[check.index];
  for (const ValueId input : inputs_of(op)) device.write(input, reference.get(input));
  for (const ValueId output : outputs_of(op)) {
    const auto expected = reference.get(output);
    if (!std::ranges::all_of(expected, [](float number) { return std::isfinite(number); })) {
      fail(Fault::bad_input, "the reference's {} at {} is not finite: the weights are damaged",
           check.kernel, check.tensor);
    }
    // Rows that the op leaves unwritten must not pass for right.
    device.write(output, std::vector(expected.size(), std::numeric_limits<float>::quiet_NaN()));
  }
  device.run(check.index);
  const auto residual = fused_residual(op);
  for (const ValueId output : outputs_of(op)) {
    compare_rows(device.read(output), reference.get(output),
                 residual ? reference.get(*residual) : std::span<const float>(),
                 device.graph().values[output].width, check);
  }
}

bool check_step(Stepper& device, Stepper& reference, std::span<const TokenId> tokens,
                const std::string& step, double tolerance, std::vector<OpCheck>& checks,
                const Progress& progress) {
  device.begin(tokens);
  reference.begin(tokens);
  ReferenceValues values(reference, device.ops());
  std::string tensor;
  for (int index = 0; index < std::ssize(device.ops()); ++index) {
    const Op& op = device.ops()[index];
    if (const auto weight = landmark_of(op)) tensor = device.graph().weights[*weight].name;
    checks.push_back({step, index, describe(device.graph(), op), tensor});
    check_op(device, values, checks.back());
    if (checks.back().error > tolerance) return false;
    values.forget_after(index);
    if (progress) progress("verifying the " + step + " step", index + 1, std::ssize(device.ops()));
  }
  return true;
}

int prompt_length(const Model& model, const VerifyOptions& options) {
  const int most = std::min(model.context() - 1, model.plan().step_tokens);
  const int length = options.prompt_tokens.value_or(std::clamp(most, 1, options.kPromptTokens));
  if (length > most) {
    fail(Fault::context_overflow,
         "cannot verify a prompt of {} tokens and one more: the context holds {} and a step {}",
         length, model.context(), model.plan().step_tokens);
  }
  return length;
}

}  // namespace

Verification verify(Model& model, const VerifyOptions& options, const Progress& progress) {
  const int length = prompt_length(model, options);
  Model reference_model(model.network(), open_backend("reference", {.threads = options.threads}),
                        {.scored_rows = length, .context = length + 1});
  Stepper device(model, progress);
  Stepper reference(reference_model, progress);
  const std::vector<TokenId> tokens = random_tokens(length + 1, model.vocabulary(), 0);

  Verification result{.prompt_tokens = length};
  const auto passes = [&](const std::string& step, std::span<const TokenId> part) {
    return check_step(device, reference, part, step, options.tolerance, result.checks, progress);
  };
  result.passed = passes("prompt", std::span(tokens).first(length)) &&
                  passes("decode", std::span(tokens).last(1));
  return result;
}

}  // namespace quern
