// Holds a device against the reference backend, one op at a time. Every op is given the reference's
// inputs, so errors do not add up, experts are chosen alike, and the first bad op is the cause.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "engine/embedder.h"
#include "engine/model.h"
#include "engine/painter.h"

namespace quern {

struct VerifyOptions {
  /// Enough for matrix kernels, several pages and a window of 128.
  static constexpr int kPromptTokens = 144;
  static constexpr int kClipTokens = 75;  // three seconds, and more than a page

  std::optional<int> prompt_tokens;  // otherwise kPromptTokens, or as many as fit
  double tolerance = 5e-2;           // of the relative error of any row
  int threads = 0;                   // for the reference
};

struct OpCheck {
  std::string step;    // "vision", "prompt", "decode", "batch", "image", ...
  int index = 0;       // in the device's plan for that step
  std::string kernel;  // the same in every layer
  std::string tensor;  // a weight of this op, or else of one shortly before, that locates it
  double error = 0;    // of the worst row, less any fused residual; infinite if not a number
  int row = 0;
};

struct Verification {
  int prompt_tokens = 0;
  std::vector<OpCheck> checks;  // in running order
  bool passed = true;           // if not, the last check is the first that departs
};

/// Runs any towers on noise, then a prompt step of random ids and a decode step after it. If the
/// model has a tower, the middle of the prompt is soft tokens.
Verification verify(Model& model, const VerifyOptions& options, const Progress& progress = {});
/// Runs any towers on noise, and then one step of random ids: a prompt, and a shorter input.
Verification verify(Embedder& embedder, const VerifyOptions& options,
                    const Progress& progress = {});

/// An order that takes one small step through all of a pipeline's networks, with pad rows.
PaintOrder order_to_verify(const PictureModel& model, const VerifyOptions& options);
Verification verify(Painter& painter, PaintOrder order, const VerifyOptions& options,
                    const Progress& progress = {});

}  // namespace quern
