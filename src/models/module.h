#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/checkpoint.h"
#include "graph/trace.h"

namespace quern {

/// The tensors of a checkpoint under one prefix, such as "model.layers.3.mlp".
class Module {
 public:
  explicit Module(const Checkpoint& checkpoint, std::string prefix = "")
      : checkpoint_(&checkpoint), prefix_(std::move(prefix)) {}

  Module operator[](std::string_view child) const {
    return Module(*checkpoint_, path(child) + ".");
  }
  Module operator[](int index) const { return (*this)[std::to_string(index)]; }

  bool has(std::string_view name) const { return checkpoint_->has(path(name)); }
  Weight tensor(std::string_view name, const std::vector<int64_t>& shape) const {
    return checkpoint_->tensor(path(name), shape);
  }

  /// `weight`, and `bias` where the checkpoint has one.
  Dense dense(int64_t outputs, int64_t inputs) const {
    return {tensor("weight", {outputs, inputs}), optional_tensor("bias", {outputs})};
  }
  Dense stacked_dense(int64_t count, int64_t outputs, int64_t inputs) const {
    return {tensor("weight", {count, outputs, inputs}), optional_tensor("bias", {count, outputs})};
  }

  std::optional<Weight> optional_tensor(std::string_view name,
                                        const std::vector<int64_t>& shape) const {
    return has(name) ? std::optional(tensor(name, shape)) : std::nullopt;
  }

 private:
  std::string path(std::string_view name) const { return prefix_ + std::string(name); }

  const Checkpoint* checkpoint_;
  std::string prefix_;
};

inline Tensor linear(Tensor x, const Module& layer, int64_t outputs) {
  return linear(x, layer.dense(outputs, x.width()));
}

}  // namespace quern
