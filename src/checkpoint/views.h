// Ways to present stored bytes as Weights, shared by the formats and the families.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/weight.h"
#include "checkpoint/checkpoint.h"

namespace quern {

/// Whether a shape fits a Weight: at most three dimensions, none empty or huge.
bool fits_weight(const std::vector<int64_t>& shape);

/// The last two of four dimensions, a convolution's rows and columns, become one.
std::vector<int64_t> with_taps_joined(std::vector<int64_t> shape);

/// Gapless rows in a file, which the caller has checked to hold them.
Weight mapped_weight(std::string name, const Encoding& encoding, const std::vector<int64_t>& shape,
                     const Row& start, std::shared_ptr<const MappedFile> file);

/// Each float matrix with its rows and columns exchanged.
Weight transposed(Weight weight);

/// Each gapless float matrix as one row.
Weight flattened(const Weight& weight);

/// For float rows that are stored as `planes` runs, one for each color, say: the rows that take a
/// value from each run in turn.
Weight interleaved(const Weight& weight, int64_t planes);

/// A tensor of any shape, for a format whose settings are partly implied by its shapes.
const Weight& stored_tensor(const Checkpoint& checkpoint, std::string_view name);

/// Lists a weight under a new name.
void add_tensor(Checkpoint& checkpoint, const std::string& name, Weight weight);

/// A copy of a vector whose file interleaves the two halves of each head, with them apart.
Weight unpaired_vector(const Weight& vector, int head);

/// Marks the Q and K projections as stored with the two halves of each head interleaved. Their
/// biases, which no stride can reorder, are copied.
void mark_paired_heads(Checkpoint& checkpoint);

}  // namespace quern
