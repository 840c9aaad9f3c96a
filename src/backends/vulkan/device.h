#pragma once

#include <cstdint>
#include <optional>

namespace quern::vulkan {

/// A subgroup's cooperative product: [m, k] times [k, n].
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

/// What kernels are chosen and sized by. Every device has 8-, 16- and 64-bit integers, and
/// subgroups that vote, ballot, shuffle and reduce.
struct Device {
  static constexpr int kLeastThreads = 256;
  static constexpr int kLeastSharedBytes = 32 << 10;

  int subgroup_size = 0;  // a power of two from 4 to 64, and the same in every kernel
  int most_threads = 0;   // in one workgroup
  int shared_bytes = 0;   // for one workgroup
  int compute_units = 0;  // a guess, where the driver does not say
  int64_t largest_allocation = 0;

  // The plain path has none of these.
  bool integer_dot = false;
  std::optional<MatrixShape> bf16_matrices;  // summed in f32
  std::optional<MatrixShape> f16_matrices;   // summed in f32
  bool matrix_conversions = false;           // sums become factors without leaving the registers

  // See BackendOptions.
  bool keep_f32 = false;
  bool batch_invariant = false;
};

}  // namespace quern::vulkan
