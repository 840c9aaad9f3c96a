#include "conformance/device.h"

#include <cstdlib>
#include <vector>

#include "backends/cpu/backend.h"
#include "base/error.h"
#include "engine/devices.h"

namespace quern::conformance {
namespace {

constexpr std::string_view kCpuPrefix = "cpu_";
constexpr const char* kGeneralSwitch = "QUERN_CUDA_GENERAL";

std::vector<std::string> devices() {
  std::vector<std::string> names;
  for (const std::string& set : cpu_instruction_sets())
    names.push_back(std::string(kCpuPrefix) + set);
  names.insert(names.end(), {"cuda", "cuda_general"});
  return names;
}

}  // namespace

void Conformance::SetUp() {
  try {
    // An odd count, so that work is never shared out evenly.
    open({.threads = 3});
  } catch (const Error& error) {
    if (GetParam().starts_with(kCpuPrefix)) throw;
    GTEST_SKIP() << error.what();
  }
}

void Conformance::open(const BackendOptions& options) {
  options_ = options;
  const std::string& device = GetParam();
  if (device.starts_with(kCpuPrefix)) {
    backend_ = open_cpu_backend(options, device.substr(kCpuPrefix.size()));
    return;
  }
  if (device == "cuda_general") {
    ::setenv(kGeneralSwitch, "1", 1);
  } else {
    ::unsetenv(kGeneralSwitch);
  }
  backend_ = open_backend("cuda", options);
}

void Conformance::expect_conforms(const Scenario& scenario) const {
  const std::string departure = check_ops(*backend_, options_, scenario, scenario);
  if (!departure.empty()) ADD_FAILURE() << departure;
}

void Conformance::expect_departs(const Scenario& scenario, const Scenario& expected) const {
  EXPECT_NE(check_ops(*backend_, options_, scenario, expected), "");
}

INSTANTIATE_TEST_SUITE_P(, Conformance, ::testing::ValuesIn(devices()),
                         [](const auto& device) { return device.param; });

}  // namespace quern::conformance
