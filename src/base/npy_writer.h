#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"

namespace quern {

/// Writes a NumPy array of float or uint8_t as its rows arrive. The file appears at `commit`.
template <typename Value>
class NpyWriter {
 public:
  /// The array's shape is [rows, row_shape...]. Only a pipe needs `rows` beforehand.
  NpyWriter(const std::filesystem::path& path, std::vector<int64_t> row_shape,
            std::optional<int64_t> rows = std::nullopt);

  void write(std::span<const Value> values);
  void commit();

 private:
  std::string header(int64_t rows) const;

  OutputFile file_;
  std::vector<int64_t> row_shape_;
  int64_t announced_rows_;
  int64_t values_ = 0;
};

}  // namespace quern
