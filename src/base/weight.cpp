#include "base/weight.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"

namespace quern {

Row Weight::row(int64_t matrix, int64_t index) const {
  if (paired_head != 0) {
    const int64_t within = index % paired_head;
    const int half = paired_head / 2;
    index += 2 * (within % half) + within / half - within;
  }
  const auto at = [&](const Plane& plane) {
    return plane.data == nullptr
               ? nullptr
               : plane.data + matrix * plane.matrix_stride + index * plane.row_stride;
  };
  return {at(codes), at(scales), at(offsets)};
}

Weight dense_weight(std::string name, const Encoding& encoding, int64_t matrices, int64_t rows,
                    int64_t columns, const Row& start, std::shared_ptr<const void> owner) {
  const RowSize size = row_size(encoding, columns);
  return {.name = std::move(name),
          .encoding = encoding,
          .matrices = matrices,
          .rows = rows,
          .columns = columns,
          .codes = {start.codes, size.codes, size.codes * rows},
          .scales = {start.scales, size.scales, size.scales * rows},
          .offsets = {start.offsets, size.offsets, size.offsets * rows},
          .owner = std::move(owner)};
}

Weight float_weight(std::string name, int64_t rows, std::vector<float> values) {
  const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  const Row start{.codes = reinterpret_cast<const uint8_t*>(owner->data())};
  return dense_weight(std::move(name), {}, 1, rows, std::ssize(*owner) / rows, start, owner);
}

Weight slice_rows(const Weight& weight, int64_t first, int64_t count, int64_t step) {
  Weight slice = weight;
  slice.rows = count;
  for (Plane* plane : {&slice.codes, &slice.scales, &slice.offsets}) {
    if (plane->data == nullptr) continue;
    plane->data += first * plane->row_stride;
    plane->row_stride *= step;
  }
  return slice;
}

Weight slice_columns(const Weight& weight, int64_t first, int64_t count, int64_t step) {
  const int block = block_size(weight.encoding);
  if (first % block != 0 || count % block != 0 || (block > 1 && step > 1)) {
    fail(Fault::unsupported, "{} must be cut into runs of {} columns, but {} comes in blocks of {}",
         weight.name, count, to_string(weight.encoding), block);
  }
  const RowSize before = row_size(weight.encoding, first * weight.column_step);
  Weight slice = weight;
  slice.columns = count;
  slice.column_step *= step;
  slice.codes.data += before.codes;
  slice.scales.data += before.scales;
  slice.offsets.data += before.offsets;
  return slice;
}

void unpack_row(const Weight& weight, int64_t matrix, int64_t row, std::span<float> out) {
  const Encoding& encoding = weight.encoding;
  const Row bytes = weight.row(matrix, row);
  if (is_float(encoding.type)) {
    for (int64_t column = 0; column < weight.columns; ++column) {
      out[column] =
          read_float(encoding.type, bytes.codes, column * weight.column_step) * encoding.multiplier;
    }
    return;
  }
  const Scheme scheme = scheme_of(encoding);
  std::array<float, 256> values{};
  for (int code = 0; code < 1 << scheme.bits; ++code) values[code] = code_value(scheme, code);
  constexpr int kSmallestGroup = 16;
  std::array<uint8_t, kRun> codes{};
  for (int first = 0; first < weight.columns; first += kSmallestGroup) {
    if (first % kRun == 0) read_codes(encoding, bytes, first / kRun, codes.data());
    const GroupScale group = read_scale(encoding, bytes, first);
    const float scale = group.scale * static_cast<float>(group.scale_step);
    const float offset = group.offset * static_cast<float>(group.offset_step);
    for (int column = first; column < first + kSmallestGroup; ++column) {
      out[column] = scale * values[codes[column % kRun]] + offset;
    }
  }
}

std::vector<float> unpack(const Weight& weight) {
  std::vector<float> values(weight.matrices * weight.rows * weight.columns);
  for (int64_t row = 0; row < weight.matrices * weight.rows; ++row) {
    unpack_row(weight, row / weight.rows, row % weight.rows,
               std::span(values).subspan(row * weight.columns, weight.columns));
  }
  return values;
}

void copy_row(const Weight& weight, int64_t matrix, int64_t row, uint8_t* out) {
  const Row bytes = weight.row(matrix, row);
  if (weight.column_step != 1) {
    const int size = block_bytes(weight.encoding.type);
    for (int64_t column = 0; column < weight.columns; ++column) {
      std::memcpy(out + column * size, bytes.codes + column * weight.column_step * size, size);
    }
    return;
  }
  const RowSize size = row_size(weight.encoding, weight.columns);
  std::memcpy(out, bytes.codes, size.codes);
  if (size.scales != 0) std::memcpy(out + size.codes, bytes.scales, size.scales);
  if (size.offsets != 0) std::memcpy(out + size.codes + size.scales, bytes.offsets, size.offsets);
}

void release_pages(const Weight& weight, int64_t matrix) {
  if (!weight.mapped) return;
  const RowSize size = row_size(weight.encoding, weight.columns);
  const auto release = [&](const Plane& plane, int64_t row_bytes) {
    if (plane.data == nullptr) return;
    const int64_t extent = (weight.rows - 1) * plane.row_stride + row_bytes;
    release_mapped_pages({plane.data + matrix * plane.matrix_stride, static_cast<size_t>(extent)});
  };
  const int64_t skipped =
      (weight.columns - 1) * (weight.column_step - 1) * block_bytes(weight.encoding.type);
  release(weight.codes, size.codes + skipped);
  release(weight.scales, size.scales);
  release(weight.offsets, size.offsets);
}

}  // namespace quern
