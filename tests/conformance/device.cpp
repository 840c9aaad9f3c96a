#include "conformance/device.h"

#include "backends/cpu/backend.h"
#include "base/error.h"
#include "engine/devices.h"
#include "support/devices.h"

namespace quern::conformance {
namespace {

constexpr std::string_view kCpuPrefix = "cpu_";

}  // namespace

std::vector<std::string> devices() {
  std::vector<std::string> names;
  for (const std::string& set : cpu_instruction_sets())
    names.push_back(std::string(kCpuPrefix) + set);
  names.insert(names.end(), {"cuda", "cuda_general", "vulkan", "vulkan_plain"});
  return names;
}

void Conformance::SetUp() {
  try {
    // An odd count, so that work is never shared out evenly.
    open({.threads = 3});
  } catch (const Error& error) {
    if (!testing::may_be_missing(GetParam())) throw;
    GTEST_SKIP() << error.what();
  }
  if (GetParam() == "vulkan_plain" && backend_->description().starts_with("llvmpipe") &&
      !covers_quantized_products())
    GTEST_SKIP() << "on lavapipe, the paths differ only in products with quantized weights";
}

void Conformance::open(const BackendOptions& options) {
  options_ = options;
  const std::string& device = GetParam();
  if (device.starts_with(kCpuPrefix)) {
    backend_ = open_cpu_backend(options, device.substr(kCpuPrefix.size()));
    return;
  }
  backend_ = open_backend(testing::select_path(device), options);
}

void Conformance::expect_conforms(const Scenario& scenario) const {
  const std::string departure = check_ops(*backend_, options_, scenario, scenario);
  if (!departure.empty()) ADD_FAILURE() << departure;
}

void Conformance::expect_departs(const Scenario& scenario, const Scenario& expected) const {
  EXPECT_NE(check_ops(*backend_, options_, scenario, expected), "");
}

INSTANTIATE_TEST_SUITE_P(, Conformance, ::testing::ValuesIn(devices()), testing::device_name);

}  // namespace quern::conformance
