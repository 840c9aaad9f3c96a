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

/// Gapless rows in a file, which the caller has checked to hold them.
Weight mapped_weight(std::string name, const Encoding& encoding, const std::vector<int64_t>& shape,
                     const Row& start, std::shared_ptr<const MappedFile> file);

/// Each float matrix with its rows and columns exchanged.
Weight transposed(Weight weight);

/// Lists a weight under a new name.
void add_tensor(Checkpoint& checkpoint, const std::string& name, Weight weight);

/// Marks the Q and K projections as stored with the two halves of each head interleaved. Their
/// biases, which no stride can reorder, are copied.
void mark_paired_heads(Checkpoint& checkpoint);

}  // namespace quern
