#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace quern {

struct NpyArray {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

/// Reads a NumPy array of 16, 32 or 64-bit floats in C order. Fails on more than `most_values`.
NpyArray read_npy(const std::filesystem::path& path, int64_t most_values);

}  // namespace quern
