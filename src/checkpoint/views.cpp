#include "checkpoint/views.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"

namespace quern {
namespace {

void require_floats(const Weight& weight) {
  if (!is_float(weight.encoding.type)) {
    fail(Fault::bad_input, "tensor {} is {}; expected floats", printable(weight.name),
         to_string(weight.encoding));
  }
}

}  // namespace

bool fits_weight(const std::vector<int64_t>& shape) {
  return shape.size() <= 3 && std::ranges::all_of(shape, [](int64_t extent) {
           return extent >= 1 && extent <= kLargestDimension;
         });
}

std::vector<int64_t> with_taps_joined(std::vector<int64_t> shape) {
  if (shape.size() != 4) return shape;
  return {shape[0], shape[1], saturating_product({shape[2], shape[3]})};
}

Weight mapped_weight(std::string name, const Encoding& encoding, const std::vector<int64_t>& shape,
                     const Row& start, std::shared_ptr<const MappedFile> file) {
  const auto from_end = [&](size_t n) { return n <= shape.size() ? shape[shape.size() - n] : 1; };
  Weight weight = dense_weight(std::move(name), encoding, from_end(3), from_end(2), from_end(1),
                               start, std::move(file));
  weight.mapped = true;
  return weight;
}

Weight transposed(Weight weight) {
  require_floats(weight);
  const int64_t element = block_bytes(weight.encoding.type);
  std::swap(weight.rows, weight.columns);
  weight.column_step =
      std::exchange(weight.codes.row_stride, weight.column_step * element) / element;
  return weight;
}

Weight flattened(const Weight& weight) {
  require_floats(weight);
  Weight flat = dense_weight(weight.name, weight.encoding, 1, weight.matrices,
                             weight.rows * weight.columns, weight.row(0, 0), weight.owner);
  flat.mapped = weight.mapped;
  return flat;
}

Weight interleaved(const Weight& weight, int64_t planes) {
  require_floats(weight);
  if (weight.columns % planes != 0) {
    fail(Fault::bad_input, "tensor {} has rows of {}; expected a multiple of {}",
         printable(weight.name), weight.columns, planes);
  }
  return converted(weight, weight.encoding.type, planes);
}

const Weight& stored_tensor(const Checkpoint& checkpoint, std::string_view name) {
  const auto found = checkpoint.tensors.find(name);
  if (found == checkpoint.tensors.end()) {
    fail(Fault::bad_input, "{} lacks tensor {}", checkpoint.path.string(), printable(name));
  }
  return found->second;
}

void add_tensor(Checkpoint& checkpoint, const std::string& name, Weight weight) {
  weight.name = name;
  if (!checkpoint.tensors.try_emplace(name, std::move(weight)).second) {
    fail(Fault::bad_input, "{} holds tensor {} twice", checkpoint.path.string(), printable(name));
  }
}

Weight unpaired_vector(const Weight& vector, int head) {
  Weight column = float_weight(vector.name, vector.columns, unpack(vector));
  column.paired_head = head;
  return float_weight(vector.name, 1, unpack(column));
}

void mark_paired_heads(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  const int head = config.count("head_dim");
  if (head % 2 != 0) {
    fail(Fault::bad_input, "{}: the head size is {}; expected an even one", config.source(), head);
  }
  for (auto& [name, weight] : checkpoint.tensors) {
    const bool query = name.find(".q_proj.") != std::string::npos;
    if (!query && name.find(".k_proj.") == std::string::npos) continue;
    const int64_t rows =
        int64_t{head} * config.count(query ? "num_attention_heads" : "num_key_value_heads");
    if (name.ends_with(".bias")) {
      weight = unpaired_vector(checkpoint.tensor(name, {rows}), head);
    } else {
      checkpoint.tensor(name, {rows, config.count("hidden_size")});
      weight.paired_head = head;
    }
  }
}

}  // namespace quern
