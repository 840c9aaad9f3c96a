#include "engine/verify.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "engine/devices.h"
#include "engine/paged_cache.h"
#include "engine/paint_job.h"
#include "engine/request.h"

namespace quern {
namespace {

constexpr int kCaptionTokens = 40;

/// Ends a job, whose next step would only carry the fault on.
struct Departure {};

/// One step of a loaded program, to be taken an op at a time.
class Stepper {
 public:
  Stepper(const Program& program, Executor& executor, const Batch& batch)
      : program_(program), executor_(executor), batch_(batch), plan_(program.plan_for(batch)) {}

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
  const Batch& batch_;
  int plan_;
};

/// A model's steps through one sequence.
class SequenceSteps {
 public:
  SequenceSteps(Model& model, const Progress& progress)
      : program_(model.program()),
        executor_(model.load(progress)),
        cache_(program_),
        lease_(cache_.lease(model.context())) {}

  /// The step that goes on to position `end`. It lasts until the next call.
  Stepper up_to(int end, std::span<const TokenId> tokens, const Placements& media) {
    const int first = lease_.length;
    batch_.clear(cache_.groups());
    cache_.add_span(batch_, lease_, end - first);
    feed_prompt(batch_, tokens, media, first, end);
    batch_.wanted.push_back(batch_.rows(Rows::tokens) - 1);
    return {program_, executor_, batch_};
  }

 private:
  const Program& program_;
  Executor& executor_;
  PagedCache cache_;
  Lease lease_;
  Batch batch_;
};

Stepper tower_step(MediaEncoder& media, const Excerpt& excerpt, const Progress& progress) {
  Encoder& tower = media.tower_for(excerpt);
  return {tower.program(), tower.load(progress), media.step_for(excerpt)};
}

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

/// A value that an op adds, times `factor`, to what it has computed.
struct Residual {
  ValueId value = 0;
  float factor = 1;
};

std::optional<Residual> residual_in(const op::Add& add, ValueId output) {
  if (!add.right_norm || output != add.output) return {};
  return Residual{add.left, add.factor};
}

std::optional<Residual> fused_residual(const Op& op, ValueId output) {
  if (const auto* add = std::get_if<op::Add>(&op)) return residual_in(*add, output);
  if (const auto* linear = std::get_if<op::Linear>(&op)) {
    if (linear->sum && output == linear->sum->output) return residual_in(*linear->sum, output);
    if (linear->residual && output == linear->outputs.front()) return Residual{*linear->residual};
  }
  const auto* experts = std::get_if<op::Experts>(&op);
  if (experts != nullptr && experts->residual) return Residual{*experts->residual};
  return {};
}

// The name of a stored tensor that tells which layer an op is in, as a constant would not.
std::optional<std::string> landmark_of(const Graph& graph, const Op& op) {
  if (std::holds_alternative<op::Rotate>(op) || std::holds_alternative<op::Attention>(op))
    return {};
  for (const WeightId weight : weights_of(op)) {
    const std::string& name = graph.weights[weight].name;
    if (name.find(' ') == std::string::npos) return name;  // constants are named in words
  }
  return {};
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
  for (const ValueId output : outputs_of(op)) {
    std::vector<float> added;
    if (const auto residual = fused_residual(op, output)) {
      for (const float number : reference.get(residual->value)) {
        added.push_back(number * residual->factor);
      }
    }
    compare_rows(device.read(output), reference.get(output), added,
                 device.graph().values[output].width, check);
  }
}

bool check_step(Stepper device, Stepper reference, const std::string& step, double tolerance,
                std::vector<OpCheck>& checks, const Progress& progress) {
  ReferenceValues values(reference, device.ops());
  std::string tensor;
  for (int index = 0; index < std::ssize(device.ops()); ++index) {
    const Op& op = device.ops()[index];
    tensor = landmark_of(device.graph(), op).value_or(tensor);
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

std::vector<Excerpt> noise_for(const Towers& towers) {
  std::vector<Excerpt> excerpts;
  if (const auto& tower = towers.vision) {
    excerpts.push_back(random_picture(tower->picture_budget, *tower));
  }
  if (const auto& tower = towers.audio) {
    excerpts.push_back(random_clip(VerifyOptions::kClipTokens, *tower));
  }
  return excerpts;
}

// As many of an excerpt's soft tokens as fit the middle half of a prompt.
Placements in_the_middle(Excerpt excerpt, int length) {
  const size_t width = excerpt.soft_tokens.size() / excerpt.tokens;
  excerpt.tokens = std::clamp(length / 2, 1, excerpt.tokens);
  excerpt.soft_tokens.resize(excerpt.tokens * width);
  return {{length / 4, std::make_shared<Excerpt>(std::move(excerpt))}};
}

/// Adds steps to a verification.
class Checker {
 public:
  Checker(Verification& result, const VerifyOptions& options, const Progress& progress)
      : result_(result), tolerance_(options.tolerance), progress_(progress) {}

  bool passes(const std::string& step, const Stepper& device, const Stepper& reference) {
    result_.passed = check_step(device, reference, step, tolerance_, result_.checks, progress_);
    return result_.passed;
  }

  bool towers_pass(std::span<const Excerpt> excerpts, MediaEncoder& device,
                   MediaEncoder& reference) {
    return std::ranges::all_of(excerpts, [&](const Excerpt& excerpt) {
      return passes(excerpt.is_picture() ? "vision" : "audio",
                    tower_step(device, excerpt, progress_),
                    tower_step(reference, excerpt, progress_));
    });
  }

 private:
  Verification& result_;
  double tolerance_;
  const Progress& progress_;
};

}  // namespace

Verification verify(Model& model, const VerifyOptions& options, const Progress& progress) {
  const int length = prompt_length(model, options);
  Model reference_model(model.network(), open_backend("reference", {.threads = options.threads}),
                        {.scored_rows = length, .context = length + 1});
  Verification result{.prompt_tokens = length};
  Checker checker(result, options, progress);

  std::vector<Excerpt> excerpts = noise_for(model.network().towers);
  if (!checker.towers_pass(excerpts, model.media_encoder(), reference_model.media_encoder()))
    return result;
  Placements media;
  if (!excerpts.empty()) {
    model.media_encoder().encode(excerpts.front());
    media = in_the_middle(std::move(excerpts.front()), length);
  }

  SequenceSteps device(model, progress);
  SequenceSteps reference(reference_model, progress);
  const std::vector<TokenId> tokens = random_tokens(length + 1, model.vocabulary(), 0);
  const auto passes = [&](const std::string& step, int end) {
    return checker.passes(step, device.up_to(end, tokens, media),
                          reference.up_to(end, tokens, media));
  };
  if (passes("prompt", length)) passes("decode", length + 1);
  return result;
}

Verification verify(Embedder& embedder, const VerifyOptions& options, const Progress& progress) {
  const int length =
      options.prompt_tokens.value_or(std::min(embedder.limit(), options.kPromptTokens));
  std::vector<Sequence> inputs;
  for (const int count : {length, ceil_div(length, 4)}) {
    inputs.push_back(naming("the prompt", [&] {
      return embedder.sequence_of(random_tokens(count, embedder.network().vocabulary, count));
    }));
  }
  Encoder& encoder = embedder.encoder();
  const Batch& batch = encoder.pack(inputs);
  const auto backend = open_backend("reference", {.threads = options.threads});
  MediaEncoder reference_towers(embedder.network().towers, *backend);
  Encoder reference(embedder.network().graph, *backend,
                    {.longest = batch.rows(Rows::tokens), .total = 0});

  Verification result{.prompt_tokens = length};
  Checker checker(result, options, progress);
  if (checker.towers_pass(noise_for(embedder.network().towers), embedder.media_encoder(),
                          reference_towers)) {
    checker.passes("batch", {encoder.program(), encoder.load(progress), batch},
                   {reference.program(), reference.load(progress), batch});
  }
  return result;
}

PaintOrder order_to_verify(const PictureModel& model, const VerifyOptions& options) {
  const int patch = ZImage::kPatchSide * model.vae().reduction();
  const PictureSize size{9 * patch, 7 * patch};
  const Latent colors = gaussian_noise(Picture::kChannels, {size.height, size.width}, 0);
  return model.prepare({.prompt = model.prompt_of(options.prompt_tokens.value_or(kCaptionTokens)),
                        .steps = 1,
                        .guidance = 0,
                        .source = from_colors(colors.values, size)});
}

Verification verify(Painter& painter, PaintOrder order, const VerifyOptions& options,
                    const Progress& progress) {
  constexpr std::array kSteps{"encode", "text", "caption", "image", "decode"};
  const auto backend = open_backend("reference", {.threads = options.threads});
  Verification result{.prompt_tokens = static_cast<int>(order.tokens.size())};
  Checker checker(result, options, progress);
  const auto check = [&](PaintStage stage, Encoder& network, const Sequence& sequence) {
    Encoder reference(network.program().graph, *backend, std::vector{sequence.length()});
    const Batch& batch = network.pack({&sequence, 1});
    checker.passes(kSteps.at(static_cast<size_t>(stage)),
                   {network.program(), network.load(), batch},
                   {reference.program(), reference.load(), batch});
    if (!result.passed) throw Departure();
  };
  try {
    for (PaintJob job(painter, std::move(order), check); !job.finished();) job.advance(progress);
  } catch (const Departure&) {
    return result;
  }
  return result;
}

}  // namespace quern
