#include "base/npy_writer.h"

#include <fmt/ranges.h>

#include <type_traits>
#include <utility>

#include "base/error.h"

namespace quern {

template <typename Value>
NpyWriter<Value>::NpyWriter(const std::filesystem::path& path, std::vector<int64_t> row_shape,
                            std::optional<int64_t> rows)
    : file_(path), row_shape_(std::move(row_shape)), announced_rows_(rows.value_or(0)) {
  if (!rows && !file_.can_rewrite()) {
    fail(Fault::usage, "cannot write {}: an array of unknown length needs a regular file",
         path.string());
  }
  file_.write(header(announced_rows_));
}

template <typename Value>
void NpyWriter<Value>::write(std::span<const Value> values) {
  file_.write({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  values_ += std::ssize(values);
}

template <typename Value>
void NpyWriter<Value>::commit() {
  int64_t rows = values_;
  for (const int64_t extent : row_shape_) rows /= extent;
  if (rows != announced_rows_) file_.rewrite_start(header(rows));
  file_.commit();
}

// Version 1.0: a magic string, a 16-bit length, and a dictionary. It is padded to a fixed size,
// which aligns the data and leaves room for any number of rows.
template <typename Value>
std::string NpyWriter<Value>::header(int64_t rows) const {
  constexpr size_t kHeaderBytes = 128;
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kDictionaryBytes = kHeaderBytes - kMagic.size() - 2;
  const std::string dictionary =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}, {}), }}",
                  std::is_same_v<Value, float> ? "<f4" : "|u1", rows, fmt::join(row_shape_, ", "));
  return std::string(kMagic) + static_cast<char>(kDictionaryBytes) + '\0' +
         fmt::format("{:<{}}\n", dictionary, kDictionaryBytes - 1);
}

template class NpyWriter<float>;
template class NpyWriter<uint8_t>;

}  // namespace quern
