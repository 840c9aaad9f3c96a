// A Batch as one run of bytes, so that a step needs one copy to the device, and one more for any
// rows of mapped tables.
#pragma once

#include <span>
#include <vector>

#include "backends/gpu/step.h"
#include "graph/program.h"

namespace quern {

/// How the rows that a step looks up in a mapped table lie on the device.
struct RowPacking {
  int64_t (*bytes)(const Weight& table, int64_t rows);
  /// Writes row `id` of the table as row `place` of `rows`.
  void (*write)(const Weight& table, int64_t id, int64_t place, uint8_t* rows);
};
/// As `copy_row` writes them.
extern const RowPacking kStoredRows;

/// Where the parts of one plan's batches lie when their bytes start at `base`.
class StepInput {
 public:
  StepInput(uint8_t* base, const Program& program, const Plan& plan,
            const RowPacking& packing = kStoredRows);

  const Step& step() const { return step_; }
  /// The rows of a mapped table, looked up for the value that they become.
  const uint8_t* mapped_rows(ValueId value) const;
  int64_t capacity() const { return capacity_; }

  /// Each of these writes to host memory, and gives the bytes to send.
  std::span<const uint8_t> write(const Batch& batch) const;
  std::span<const uint8_t> write_mapped_rows(const Batch& batch, const int32_t* previous_draws,
                                             int threads) const;

 private:
  struct Lookup {
    const Weight* table;
    ValueId value;
    uint8_t* rows;
  };

  void check(const Batch& batch) const;
  void write_supplied(const Batch& batch) const;
  const uint8_t* look_up(const Lookup& lookup, const Batch& batch, const int32_t* previous_draws,
                         int threads) const;

  uint8_t* base_;
  const Program* program_;
  RowPacking packing_;
  Bucket bucket_;
  Step step_;
  std::vector<Lookup> lookups_;

  int64_t capacity_ = 0;
};

/// The most bytes that a batch of any plan takes.
int64_t step_capacity(const Program& program, const RowPacking& packing = kStoredRows);

}  // namespace quern
