// What `bench` prints of a measurement, for every kind of model.
#pragma once

#include <string>
#include <vector>

#include "engine/measurement.h"
#include "text/json_writer.h"

namespace quern::cli {

/// The median, then the slowest and fastest run.
std::string format_rate(const Measurement& measured);

/// A table, unless there are no kernels. `bandwidth` is the device's, in bytes a second.
void print_kernels(const std::vector<KernelTotal>& kernels, double bandwidth);

/// Adds PHASE_kernels, unless there are none.
void add_kernels(JsonObject& json, const std::string& phase, const std::vector<KernelTotal>& totals,
                 double bandwidth);

/// Adds PHASE_tok_s, null if the phase was skipped, and then PHASE_runs_tok_s and PHASE_kernels.
void add_phase(JsonObject& json, const std::string& phase, const Measurement* measured,
               double bandwidth);

}  // namespace quern::cli
