#include "engine/verify.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
#include "cli/media_inputs.h"
#include "cli/painting.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

// For each kernel of each step, in the order in which they first ran.
std::vector<OpCheck> worst_checks(const Verification& result) {
  std::vector<OpCheck> worst;
  for (const OpCheck& check : result.checks) {
    const auto same = std::ranges::find_if(worst, [&](const OpCheck& other) {
      return other.step == check.step && other.kernel == check.kernel;
    });
    if (same == worst.end()) {
      worst.push_back(check);
    } else if (check.error > same->error) {
      *same = check;
    }
  }
  return worst;
}

JsonObject json_of(const OpCheck& check) {
  return JsonObject()
      .add("step", check.step)
      .add("op", check.index)
      .add("kernel", check.kernel)
      .add("tensor", check.tensor)
      .add("row", check.row)
      .add("error", check.error);
}

void print_json(const Verification& result, const Backend& backend, double tolerance) {
  std::vector<JsonObject> kernels;
  for (const OpCheck& check : worst_checks(result)) kernels.push_back(json_of(check));
  JsonObject json;
  json.add("passed", result.passed)
      .add("departure", result.passed ? std::nullopt : std::optional(json_of(result.checks.back())))
      .add("ops", result.checks.size())
      .add("prompt_tokens", result.prompt_tokens)
      .add("tolerance", tolerance)
      .add("kernels", kernels);
  add_device(json, backend);
  print_line(json.text());
}

void print_table(const Verification& result, const Backend& backend, double tolerance) {
  const auto checks = worst_checks(result);
  size_t width = 0;
  for (const OpCheck& check : checks) width = std::max(width, check.kernel.size() + 2);
  print_line(fmt::format("{:<8}{:<{}}{:<13}{}", "step", "kernel", width, "worst error", "at"));
  for (const OpCheck& check : checks) {
    print_line(fmt::format("{:<8}{:<{}}{:<13.1e}{}", check.step, check.kernel, width, check.error,
                           check.tensor));
  }
  if (!result.passed) return;
  print_line(fmt::format("{} agrees with the reference: {} ops are within {:.2g}",
                         device_of(backend), result.checks.size(), tolerance));
}

void report(const Verification& result, const Backend& backend, const VerifyCommand& command) {
  const double tolerance = command.options.tolerance;
  (command.json ? print_json : print_table)(result, backend, tolerance);
  if (result.passed) return;
  const OpCheck& first = result.checks.back();
  fail(Fault::device,
       "{} departs from the reference at op {} of the {} step, {} at {}: row {} is off by {:.2g}, "
       "where {:.2g} is allowed",
       backend.name(), first.index, first.step, first.kernel, first.tensor, first.row, first.error,
       tolerance);
}

}  // namespace

void execute(const VerifyCommand& command) {
  VerifyOptions options = command.options;
  options.threads = command.model.backend.threads;
  const std::filesystem::path path = locate(command.model);
  if (is_pipeline(path)) {
    PictureModel model = open_picture_model(path, command.model);
    const PaintOrder order = order_to_verify(model, options);
    const auto painter = plan_painter(std::move(model), order, command.model);
    return report(verify(*painter, order, options, progress_bar()), painter->backend(), command);
  }
  ModelArguments arguments = command.model;
  arguments.workload.longest = options.prompt_tokens.value_or(VerifyOptions::kPromptTokens) + 1;
  arguments.image_tokens = arguments.image_tokens.value_or(kTokenBudgets.front());
  const Checkpoint checkpoint = open_other_model(path, arguments);
  if (is_encoder(checkpoint.config)) {
    const auto embedder = plan_embedder(checkpoint, arguments, senses_of(checkpoint));
    return report(verify(*embedder, options, progress_bar()), embedder->backend(), command);
  }
  Network network = trace_network(checkpoint);
  network.towers = towers_for(checkpoint, senses_of(checkpoint), arguments);
  Model model = plan_model(std::move(network), arguments);
  report(verify(model, options, progress_bar()), model.backend(), command);
}

}  // namespace quern::cli
