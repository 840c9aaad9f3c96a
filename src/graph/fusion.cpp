#include "graph/fusion.h"

#include <algorithm>
#include <utility>

namespace quern {
namespace {

// The ops under rewriting. They keep their indices, so a fused op takes the place of one of its
// parts.
class Fuser {
 public:
  Fuser(const Graph& graph, const Backend& backend, const Bucket& bucket)
      : graph_(graph),
        backend_(backend),
        bucket_(bucket),
        ops_(graph.ops.size()),
        writer_(graph.values.size()),
        readers_(graph.values.size()) {
    for (int index = 0; index < std::ssize(ops_); ++index) place(index, graph.ops[index]);
  }

  std::vector<Op> run() {
    if (bucket_.decode) for_each<op::Narrow>(&Fuser::skip_narrow);
    for_each<op::Activate>(&Fuser::gate_linear);
    for_each<op::Linear>(&Fuser::join_linears);
    for_each<op::Attention>(&Fuser::absorb_head_transforms);
    for_each<op::Add>(&Fuser::absorb_residual);
    for_each<op::Norm>(&Fuser::absorb_input_norm);
    std::vector<Op> fused;
    for (auto& op : ops_) {
      if (op) fused.push_back(std::move(*op));
    }
    return fused;
  }

 private:
  // When every row is wanted there is nothing to narrow.
  void skip_narrow(int index, const op::Narrow& narrow) {
    if (narrow.output == graph_.output) return;
    for (const int reader : std::vector(readers_[narrow.output])) {
      Op op = *ops_[reader];
      replace_input(op, narrow.output, narrow.input);
      place(reader, std::move(op));
    }
    remove(index);
  }

  void gate_linear(int index, const op::Activate& activate) {
    const auto* gate = private_writer<op::Linear>(activate.gate);
    const auto* up = private_writer<op::Linear>(activate.up);
    if (gate == nullptr || up == nullptr || gate->activation || up->activation ||
        !can_join(*gate, *up))
      return;
    const op::Linear fused{.input = gate->input,
                           .projections = {gate->projections[0], up->projections[0]},
                           .outputs = {activate.output},
                           .activation = activate.activation};
    replace(Fusion::gated_linear, index, fused, {writer_[activate.gate], writer_[activate.up]});
  }

  void join_linears(int index, const op::Linear& first) {
    if (first.activation) return;
    op::Linear fused = first;
    std::vector<int> siblings;
    for (const int reader : readers_[first.input]) {
      const auto* other = as<op::Linear>(reader);
      if (reader <= index || other == nullptr || other->activation || !can_join(first, *other))
        continue;
      fused.projections.push_back(other->projections[0]);
      fused.outputs.push_back(other->outputs[0]);
      siblings.push_back(reader);
    }
    if (!siblings.empty()) replace(Fusion::joined_linear, index, fused, siblings);
  }

  void absorb_head_transforms(int index, const op::Attention& attention) {
    op::Attention fused = attention;
    std::vector<int> absorbed;
    const int head_size = graph_.caches[attention.cache].head_size;
    const auto absorb = [&](ValueId& value, HeadTransform& transform) {
      const auto* rotate = private_writer<op::Rotate>(value);
      if (rotate != nullptr && 2 * graph_.weights[rotate->rope.frequencies].columns == head_size) {
        transform.rope = rotate->rope;
        absorbed.push_back(writer_[std::exchange(value, rotate->input)]);
      }
      const auto* norm = private_writer<op::Norm>(value);
      if (norm != nullptr && graph_.weights[norm->norm.gain].columns == head_size) {
        transform.norm = norm->norm;
        absorbed.push_back(writer_[std::exchange(value, norm->input)]);
      }
    };
    absorb(fused.query, fused.query_transform);
    absorb(fused.key, fused.key_transform);
    if (!absorbed.empty()) replace(Fusion::head_transform, index, fused, absorbed);
  }

  void absorb_residual(int index, const op::Add& add) {
    for (const auto& [branch, stream] : {std::pair(add.right, add.left), {add.left, add.right}}) {
      const auto* linear = private_writer<op::Linear>(branch);
      if (linear != nullptr && linear->projections.size() == 1 && !linear->residual) {
        op::Linear fused = *linear;
        fused.residual = stream;
        fused.outputs[0] = add.output;
        if (replace(Fusion::residual, index, fused, {writer_[branch]})) return;
      }
      const auto* experts = private_writer<op::Experts>(branch);
      if (experts != nullptr && !experts->residual) {
        op::Experts fused = *experts;
        fused.residual = stream;
        fused.output = add.output;
        if (replace(Fusion::residual, index, fused, {writer_[branch]})) return;
      }
    }
  }

  // All readers take the norm or none does: otherwise it would still have to run by itself.
  void absorb_input_norm(int index, const op::Norm& norm) {
    if (norm.output == graph_.output) return;
    if (graph_.weights[norm.norm.gain].columns != graph_.values[norm.input].width) return;
    std::vector<std::pair<int, Op>> rewritten;
    for (const int reader : readers_[norm.output]) {
      Op fused = *ops_[reader];
      std::visit(
          [&](auto& op) {
            if constexpr (requires { op.norm.reset(); }) {
              if (op.norm || op.input != norm.output) return;
              op.input = norm.input;
              op.norm = norm.norm;
            }
          },
          fused);
      if (std::ranges::count(inputs_of(fused), norm.output) != 0) return;
      if (!backend_.accepts(Fusion::input_norm, graph_, fused, bucket_)) return;
      rewritten.emplace_back(reader, std::move(fused));
    }
    for (auto& [reader, fused] : rewritten) place(reader, std::move(fused));
    remove(index);
  }

  bool can_join(const op::Linear& one, const op::Linear& other) const {
    const auto encoding = [&](const op::Linear& linear) {
      return graph_.weights[linear.projections[0].weight].encoding;
    };
    Encoding first = encoding(one);
    first.multiplier = encoding(other).multiplier;  // undone as the rows are read
    return one.input == other.input && first == encoding(other);
  }

  template <typename T>
  void for_each(void (Fuser::*rewrite)(int, const T&)) {
    for (int index = 0; index < std::ssize(ops_); ++index) {
      // The rewrite gets a copy, because it may replace the op.
      if (const T* op = as<T>(index)) (this->*rewrite)(index, T(*op));
    }
  }

  template <typename T>
  const T* as(int index) const {
    return ops_[index] ? std::get_if<T>(&*ops_[index]) : nullptr;
  }

  // The op that writes `value`, if it is a T and the value is read just once.
  template <typename T>
  const T* private_writer(ValueId value) const {
    return readers_[value].size() == 1 && value != graph_.output ? as<T>(writer_[value]) : nullptr;
  }

  bool replace(Fusion fusion, int index, const Op& fused, const std::vector<int>& absorbed) {
    if (!backend_.accepts(fusion, graph_, fused, bucket_)) return false;
    for (const int part : absorbed) remove(part);
    place(index, fused);
    return true;
  }

  void place(int index, Op op) {
    remove(index);
    for (const ValueId input : inputs_of(op)) {
      readers_[input].insert(std::ranges::upper_bound(readers_[input], index), index);
    }
    for (const ValueId output : outputs_of(op)) writer_[output] = index;
    ops_[index] = std::move(op);
  }

  void remove(int index) {
    if (!ops_[index]) return;
    for (const ValueId input : inputs_of(*ops_[index])) std::erase(readers_[input], index);
    ops_[index].reset();
  }

  const Graph& graph_;
  const Backend& backend_;
  Bucket bucket_;
  std::vector<std::optional<Op>> ops_;
  std::vector<int> writer_;                // by value
  std::vector<std::vector<int>> readers_;  // by value, in order, once for each use
};

}  // namespace

std::vector<Op> fuse(const Graph& graph, const Backend& backend, const Bucket& bucket) {
  return Fuser(graph, backend, bucket).run();
}

}  // namespace quern
