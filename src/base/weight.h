#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/encoding.h"
#include "base/row_reader.h"

namespace quern {

/// Strides are in bytes.
struct Plane {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t matrix_stride = 0;
};

/// Changes the values of the row with this index. Several threads may call it at once.
using RowEdit = std::function<void(int64_t, std::span<float>)>;

/// Rows that become other rows as they are read, so that the result takes no memory.
struct Conversion {
  Encoding stored;
  int64_t column_step = 1;
  int64_t planes = 1;  // the stored row is this many runs, and the result takes from each in turn
  RowEdit edit;
};

/// A view of stored weights, still packed, as [matrices, rows, columns]. A row is one output's
/// weights, a vector is one row, and experts are the matrices. Strides let a loader present fused,
/// interleaved or transposed tensors in this one form without copying them.
struct Weight {
  std::string name;
  Encoding encoding;
  int64_t matrices = 1;
  int64_t rows = 1;
  int64_t columns = 0;
  Plane codes;
  Plane scales;
  Plane offsets;
  int64_t column_step = 1;  // floats only: elements from one column to the next
  // When not 0, the head size of a Q or K matrix whose file stores rows i and i + head/2 of each
  // head closer together: it takes `paired_run` rows from each half in turn.
  int paired_head = 0;
  int paired_run = 1;
  std::shared_ptr<const void> owner;     // keeps the planes alive
  bool mapped = false;                   // the planes lie in a read-only file mapping
  std::optional<Conversion> conversion;  // when set, the planes hold the rows before it

  /// A converted row lasts until this thread asks for another.
  Row row(int64_t matrix, int64_t index) const;
  int64_t bytes() const { return matrices * rows * row_size(encoding, columns).total(); }
};

/// A view of rows that follow each other without gaps, plane by plane.
Weight dense_weight(std::string name, const Encoding& encoding, int64_t matrices, int64_t rows,
                    int64_t columns, const Row& start, std::shared_ptr<const void> owner);

/// A weight that owns `values`.
Weight float_weight(std::string name, int64_t rows, std::vector<float> values);

/// One matrix of a stack.
Weight slice_matrix(const Weight& weight, int64_t matrix);

/// [rows, matrices, columns].
Weight swap_matrices_and_rows(Weight weight);

/// Presents the values as `type`, which `write_row` must know, with their `planes` interleaved.
/// After several conversions they are still rounded only once.
Weight converted(Weight weight, Type type, int64_t planes = 1);

/// Presents one matrix as `type`, with each row changed by `edit`.
Weight edited(Weight weight, Type type, RowEdit edit);

/// Rows first, first + step, ... of every matrix.
Weight slice_rows(const Weight& weight, int64_t first, int64_t count, int64_t step = 1);

/// Columns first, first + step, ... A quantized weight is cut only between its blocks, with no
/// step, and a converted one not at all.
Weight slice_columns(const Weight& weight, int64_t first, int64_t count, int64_t step = 1);

void unpack_row(const Weight& weight, int64_t matrix, int64_t row, std::span<float> out);

/// Every value, in order. Meant for gains and biases: matrices stay packed.
std::vector<float> unpack(const Weight& weight);

/// Copies one row's codes, scales and offsets, in that order and without gaps.
void copy_row(const Weight& weight, int64_t matrix, int64_t row, uint8_t* out);

/// Lets the system drop a mapped matrix from this process's memory, once it has been repacked.
/// Reading it again stays valid.
void release_pages(const Weight& weight, int64_t matrix);

}  // namespace quern
