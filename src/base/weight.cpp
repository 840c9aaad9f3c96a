#include "base/weight.h"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/row_writer.h"

namespace quern {
namespace {

void read_floats(const Encoding& encoding, const uint8_t* row, int64_t step, std::span<float> out) {
  if (encoding == Encoding{.type = Type::bf16} && step == 1) {  // the usual case, which vectorizes
    for (size_t i = 0; i < out.size(); ++i) out[i] = from_bf16(read_as<uint16_t>(row + 2 * i));
    return;
  }
  for (int64_t column = 0; column < std::ssize(out); ++column) {
    out[column] = read_float(encoding.type, row, column * step) * encoding.multiplier;
  }
}

// A sign, four bits of exponent and three of fraction. There are no infinities.
void read_e4m3(const uint8_t* row, std::span<float> out) {
  static const std::array<float, 256> kValues = [] {
    std::array<float, 256> values{};
    for (int code = 0; code < 128; ++code) {
      values[code] = code == 127 ? NAN : from_f16(static_cast<uint16_t>(code << 7)) * 256;
      values[code + 128] = -values[code];
    }
    return values;
  }();
  for (size_t i = 0; i < out.size(); ++i) out[i] = kValues[row[i]];
}

void read_blocks(const Encoding& encoding, const Row& bytes, std::span<float> out) {
  const Scheme scheme = scheme_of(encoding);
  std::array<float, 256> values{};
  for (int code = 0; code < 1 << scheme.bits; ++code) values[code] = code_value(scheme, code);
  constexpr int kSmallestGroup = 16;
  std::array<uint8_t, kRun> codes{};
  for (int first = 0; first < std::ssize(out); first += kSmallestGroup) {
    if (first % kRun == 0) read_codes(encoding, bytes, first / kRun, codes.data());
    const GroupScale group = read_scale(encoding, bytes, first);
    const float scale = group.scale * static_cast<float>(group.scale_step);
    const float offset = group.offset * static_cast<float>(group.offset_step);
    for (int column = first; column < first + kSmallestGroup; ++column) {
      out[column] = scale * values[codes[column % kRun]] + offset;
    }
  }
}

void read_row(const Encoding& encoding, const Row& bytes, int64_t step, std::span<float> out) {
  if (is_float(encoding.type)) return read_floats(encoding, bytes.codes, step, out);
  if (encoding.type == Type::f8_e4m3) return read_e4m3(bytes.codes, out);
  read_blocks(encoding, bytes, out);
}

Conversion& conversion_to(Type type, Weight& weight) {
  if (!weight.conversion)
    weight.conversion = {weight.encoding, std::exchange(weight.column_step, 1)};
  weight.encoding = {.type = type};
  return *weight.conversion;
}

Row convert_row(const Weight& weight, const Conversion& conversion, int64_t index,
                const Row& stored) {
  thread_local std::vector<float> values;
  thread_local std::vector<uint8_t> bytes;
  values.resize(weight.columns);
  bytes.resize(row_size(weight.encoding, weight.columns).codes);
  read_row(conversion.stored, stored, conversion.column_step, values);
  if (const int64_t planes = conversion.planes; planes > 1) {
    const std::vector<float> runs = values;
    auto next = runs.begin();
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t at = plane; at < weight.columns; at += planes) values[at] = *next++;
    }
  }
  if (conversion.edit) conversion.edit(index, values);
  write_row(weight.encoding.type, values, bytes.data());
  return {bytes.data()};
}

}  // namespace

Row Weight::row(int64_t matrix, int64_t index) const {
  if (paired_head != 0) {
    const int64_t within = index % paired_head;
    const int half = paired_head / 2;
    const int64_t pair = within % half;
    const int64_t run = 2 * (pair / paired_run) + within / half;
    index += run * paired_run + pair % paired_run - within;
  }
  const auto at = [&](const Plane& plane) {
    return plane.data == nullptr
               ? nullptr
               : plane.data + matrix * plane.matrix_stride + index * plane.row_stride;
  };
  const Row stored{at(codes), at(scales), at(offsets)};
  return conversion ? convert_row(*this, *conversion, index, stored) : stored;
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

Weight slice_matrix(const Weight& weight, int64_t matrix) {
  Weight slice = weight;
  slice.matrices = 1;
  for (Plane* plane : {&slice.codes, &slice.scales, &slice.offsets}) {
    if (plane->data != nullptr) plane->data += matrix * plane->matrix_stride;
  }
  return slice;
}

Weight swap_matrices_and_rows(Weight weight) {
  std::swap(weight.matrices, weight.rows);
  for (Plane* plane : {&weight.codes, &weight.scales, &weight.offsets}) {
    std::swap(plane->matrix_stride, plane->row_stride);
  }
  return weight;
}

Weight converted(Weight weight, Type type, int64_t planes) {
  if (weight.conversion && planes > 1) {
    fail(Fault::internal, "{} must be interleaved before it is converted", weight.name);
  }
  conversion_to(type, weight).planes *= planes;
  return weight;
}

Weight edited(Weight weight, Type type, RowEdit edit) {
  RowEdit& edits = conversion_to(type, weight).edit;
  edits = [earlier = std::move(edits), later = std::move(edit)](int64_t row,
                                                                std::span<float> values) {
    if (earlier) earlier(row, values);
    later(row, values);
  };
  return weight;
}

Weight slice_rows(const Weight& weight, int64_t first, int64_t count, int64_t step) {
  Weight slice = weight;
  slice.rows = count;
  for (Plane* plane : {&slice.codes, &slice.scales, &slice.offsets}) {
    if (plane->data == nullptr) continue;
    plane->data += first * plane->row_stride;
    plane->row_stride *= step;
  }
  if (slice.conversion && slice.conversion->edit) {
    RowEdit& edit = slice.conversion->edit;
    edit = [whole = std::move(edit), first, step](int64_t row, std::span<float> values) {
      whole(first + row * step, values);
    };
  }
  return slice;
}

Weight slice_columns(const Weight& weight, int64_t first, int64_t count, int64_t step) {
  if (weight.conversion) fail(Fault::internal, "{} is converted in whole rows", weight.name);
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
  read_row(weight.encoding, weight.row(matrix, row), weight.column_step, out.first(weight.columns));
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
  const Conversion file =
      weight.conversion.value_or(Conversion{weight.encoding, weight.column_step});
  const RowSize size = row_size(file.stored, weight.columns);
  const auto release = [&](const Plane& plane, int64_t row_bytes) {
    if (plane.data == nullptr) return;
    const int64_t extent = (weight.rows - 1) * plane.row_stride + row_bytes;
    release_mapped_pages({plane.data + matrix * plane.matrix_stride, static_cast<size_t>(extent)});
  };
  const int64_t skipped =
      (weight.columns - 1) * (file.column_step - 1) * block_bytes(file.stored.type);
  release(weight.codes, size.codes + skipped);
  release(weight.scales, size.scales);
  release(weight.offsets, size.offsets);
}

}  // namespace quern
