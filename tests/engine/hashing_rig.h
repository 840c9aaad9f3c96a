// A model on an executor whose cache holds hashes, and whose draws are a hash of everything that a
// real one would have depended on. A wrong, stale or overwritten page changes the tokens.
#pragma once

#include <memory>
#include <vector>

#include "engine/doubles.h"

namespace quern::testing {

constexpr int kFull = Window::kUnbounded;
/// A draw with this top-k fails now and then, as if its logits were not finite.
constexpr int kFragileTopK = 13;

struct Shape {
  std::vector<int> windows = {kFull};
  int depth = 2;
  int step_tokens = 64;
  Workload workload;
  bool blocks = false;
  /// If set, the workload serves, with about this many pages beyond those of one context.
  std::optional<int> spare_pages;
};

struct Rig {
  explicit Rig(const Shape& shape);

  /// The request's outcome with no pages, steps or other requests. It uses up the constraint.
  Outcome expected(const Request& request) const;
  /// The tokens of all steps so far.
  int computed() const;

  std::vector<Batch> batches;
  int steps_ahead = 0;  // that were submitted while another was in flight
  Model model;
};

Request request_of(int length, int max_tokens, uint64_t seed = 0);

/// An encoded picture or clip. Those of equal `content` and size are alike.
std::shared_ptr<Excerpt> excerpt_of(int tokens, int content, bool picture = true);

/// Free until a multiple of `trigger`. Each of the next four tokens must then leave the same
/// remainder by 3 as the one before it.
std::shared_ptr<Constraint> echoing_constraint(int trigger);

}  // namespace quern::testing
