#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace quern::cli {

/// Takes vectors in order. A file appears only at `commit`.
class VectorOutput {
 public:
  virtual ~VectorOutput() = default;

  /// `vectors` is [rows, dimensions]. `lines` says where each row begins, or is empty.
  virtual void write(std::span<const float> vectors, std::span<const int64_t> lines) = 0;
  virtual void commit() = 0;
};

/// A .npy file, or else JSON Lines, which go to standard output when there is no path.
std::unique_ptr<VectorOutput> open_vector_output(const std::optional<std::string>& path,
                                                 int dimensions, int threads);

}  // namespace quern::cli
