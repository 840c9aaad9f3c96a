#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "conformance/harness.h"

namespace quern::conformance {

/// "cpu_AVX2" and its like, "cuda", "cuda_general", "vulkan" and "vulkan_plain".
std::vector<std::string> devices();

/// Runs on each of those, and skips a GPU that cannot be had.
class Conformance : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  /// Only there do Vulkan's two paths differ on lavapipe, which has no cooperative matrices.
  virtual bool covers_quantized_products() const { return false; }
  /// Opens the device again, with other options.
  void open(const BackendOptions& options);

  const Backend& backend() const { return *backend_; }
  void expect_conforms(const Scenario& scenario) const;
  /// What `scenario` gives must not pass for what `expected` gives.
  void expect_departs(const Scenario& scenario, const Scenario& expected) const;

 private:
  BackendOptions options_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace quern::conformance
