// Holds a backend against the reference. Each check returns what departed first, with its shapes
// and encodings, or an empty string.
#pragma once

#include <memory>
#include <string>

#include "conformance/scenario.h"
#include "graph/backend.h"

namespace quern::conformance {

/// A scenario's graph, lowered for each bucket that its steps name, and loaded.
class Loaded {
 public:
  Loaded(const Backend& backend, const Scenario& scenario);
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;

  int plan_of(const Step& step) const;
  /// The rows that `step` gives a value.
  std::vector<float> read(const Step& step, ValueId value);
  /// Writes `rows` and fills the rest of the bucket's rows with NaN.
  void write(const Step& step, ValueId value, std::vector<float> rows);
  /// Runs a whole step and gives its output.
  std::vector<float> run(const Step& step);

  Program program;
  std::unique_ptr<Executor> executor;
};

/// Runs each op of the backend's plans twice, on the reference's inputs and into poisoned outputs.
/// The reference runs `expected`, which is `scenario` except in tests of the check itself.
std::string check_ops(const Backend& backend, const BackendOptions& options,
                      const Scenario& scenario, const Scenario& expected);

/// Runs whole steps, in two executors that must agree to the bit. `noise` is the expected error of
/// the output as a share of a row's size.
std::string check_steps(const Backend& backend, const Scenario& scenario, float noise);

}  // namespace quern::conformance
