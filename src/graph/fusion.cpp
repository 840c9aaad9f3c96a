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
    for_each<op::Activate>(&Fuser::gate_linear);
    for_each<op::Linear>(&Fuser::join_linears);
    // Only now, or more Linears would read the same value than in other buckets.
    if (bucket_.decode) {
      for_each<op::Narrow>(&Fuser::skip_narrow);
      for_each<op::Supply>(&Fuser::skip_supply);
    }
    for_each<op::Activate>(&Fuser::absorb_gating);
    for_each<op::Attention>(&Fuser::absorb_head_transforms);
    for_each<op::Modulate>(&Fuser::absorb_modulation);
    for_each<op::Apply>(&Fuser::absorb_silu);
    for_each<op::Add>(&Fuser::absorb_residual);
    for_each<op::Norm>(&Fuser::absorb_input_norm);
    for_each<op::Add>(&Fuser::absorb_branch_norm);
    for_each<op::Scale>(&Fuser::absorb_scale);
    for_each<op::Add>(&Fuser::absorb_input_sum);
    for_each<op::Clamp>(&Fuser::absorb_clamp);
    for_each<op::Norm>(&Fuser::absorb_next_norm);
    std::vector<Op> fused;
    for (auto& op : ops_) {
      if (op) fused.push_back(std::move(*op));
    }
    return fused;
  }

 private:
  // A decode step wants every row and is supplied with none.
  void skip_narrow(int index, const op::Narrow& narrow) {
    skip(index, narrow.input, narrow.output);
  }
  void skip_supply(int index, const op::Supply& supply) {
    if (supply.rest) skip(index, *supply.rest, supply.output);
  }

  void skip(int index, ValueId input, ValueId output) {
    if (output == graph_.output ||
        !backend_.accepts(Fusion::skipped_copy, graph_, *ops_[index], bucket_))
      return;
    for (const int reader : std::vector(readers_[output])) {
      Op op = *ops_[reader];
      replace_input(op, output, input);
      place(reader, std::move(op));
    }
    remove(index);
  }

  void gate_linear(int index, const op::Activate& activate) {
    const auto* gate = private_writer<op::Linear>(activate.gate);
    const auto* up = private_writer<op::Linear>(activate.up);
    if (gate == nullptr || up == nullptr || gate->activation || up->activation ||
        !can_join(*gate, *up) || width(activate.up) != width(activate.gate))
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
      if (crosses_attention(index, reader)) break;
      if (reader <= index || other == nullptr || other->activation || !can_join(first, *other))
        continue;
      fused.projections.push_back(other->projections[0]);
      fused.outputs.push_back(other->outputs[0]);
      siblings.push_back(reader);
    }
    if (!siblings.empty()) replace(Fusion::joined_linear, index, fused, siblings);
  }

  void absorb_gating(int index, const op::Activate& activate) {
    const auto* gate = private_writer<op::Linear>(activate.gate);
    if (gate == nullptr || !is_plain(*gate)) return;
    op::Linear fused = *gate;
    fused.gating = activate;
    fused.outputs[0] = activate.output;
    replace(Fusion::gating, index, fused, {writer_[activate.gate]});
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
    if (fused.key) absorb(*fused.key, fused.key_transform);
    if (fused.value) absorb(*fused.value, fused.value_transform);
    if (!absorbed.empty()) replace(Fusion::head_transform, index, fused, absorbed);
  }

  void absorb_modulation(int index, const op::Modulate& modulate) {
    const auto* norm = private_writer<op::Norm>(modulate.input);
    if (norm == nullptr || norm->modulation || !spans_row(*norm)) return;
    op::Norm fused = *norm;
    fused.modulation = modulate.modulation;
    fused.output = modulate.output;
    replace(Fusion::modulated_norm, index, fused, {writer_[modulate.input]});
  }

  void absorb_silu(int index, const op::Apply& apply) {
    const auto* norm = private_writer<op::GroupNorm>(apply.input);
    if (norm == nullptr || norm->silu || apply.function != Function::silu) return;
    op::GroupNorm fused = *norm;
    fused.silu = true;
    fused.output = apply.output;
    replace(Fusion::activated_norm, index, fused, {writer_[apply.input]});
  }

  void absorb_residual(int index, const op::Add& add) {
    for (const auto& [branch, stream] : {std::pair(add.right, add.left), {add.left, add.right}}) {
      const auto* linear = private_writer<op::Linear>(branch);
      if (linear != nullptr && is_plain(*linear)) {
        op::Linear fused = *linear;
        fused.residual = stream;
        fused.outputs[0] = add.output;
        if (replace(Fusion::residual, index, fused, {writer_[branch]})) return;
      }
      if (add_to<op::Experts>(index, add, branch, stream) ||
          add_to<op::Filter>(index, add, branch, stream))
        return;
    }
  }

  template <typename T>
  bool add_to(int index, const op::Add& add, ValueId branch, ValueId stream) {
    const T* writer = private_writer<T>(branch);
    if (writer == nullptr || writer->residual) return false;
    T fused = *writer;
    fused.residual = stream;
    fused.output = add.output;
    return replace(Fusion::residual, index, fused, {writer_[branch]});
  }

  // All readers take the norm or none does: otherwise it would still have to run by itself.
  void absorb_input_norm(int index, const op::Norm& norm) {
    if (norm.output == graph_.output || norm.modulation || !spans_row(norm)) return;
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

  void absorb_branch_norm(int index, const op::Add& add) {
    const auto* norm = private_writer<op::Norm>(add.right);
    if (norm == nullptr) return;
    op::Add fused = add;
    fused.right = norm->input;
    fused.right_norm = norm->norm;
    fused.right_modulation = norm->modulation;
    replace(Fusion::normed_sum, index, fused, {writer_[add.right]});
  }

  void absorb_scale(int index, const op::Scale& scale) {
    const auto* add = private_writer<op::Add>(scale.input);
    if (add == nullptr || scale.cap) return;
    op::Add fused = *add;
    fused.factor *= scale.factor;
    fused.output = scale.output;
    replace(Fusion::normed_sum, index, fused, {writer_[scale.input]});
  }

  void absorb_input_sum(int index, const op::Add& add) {
    const std::vector<int>& readers = readers_[add.output];
    if (add.right_modulation || readers.empty() || std::ranges::count(readers, readers[0]) > 1)
      return;
    const auto* linear = as<op::Linear>(readers[0]);
    if (linear == nullptr || linear->sum || linear->input != add.output) return;
    op::Linear fused = *linear;
    fused.sum = add;
    replace(Fusion::input_sum, readers[0], fused, {index});
  }

  void absorb_clamp(int index, const op::Clamp& clamp) {
    const auto absorb = [&](auto fused, auto set_output) {
      if (fused.bounds != Bounds{}) return;
      fused.bounds = clamp.bounds;
      set_output(fused);
      replace(Fusion::output_clamp, writer_[clamp.input], fused, {index});
    };
    const auto set_output = [&](auto& op) { op.output = clamp.output; };
    if (const auto* norm = private_writer<op::Norm>(clamp.input)) return absorb(*norm, set_output);
    if (const auto* attention = private_writer<op::Attention>(clamp.input))
      return absorb(*attention, set_output);
    const auto* linear = private_writer<op::Linear>(clamp.input);
    if (linear != nullptr && linear->activation && linear->outputs[0] == clamp.input)
      absorb(*linear, [&](op::Linear& op) { op.outputs[0] = clamp.output; });
  }

  void absorb_next_norm(int index, const op::Norm& norm) {
    const auto* add = as<op::Add>(writer_[norm.input]);
    if (add == nullptr || add->next || add->output != norm.input || !spans_row(norm)) return;
    if (norm.modulation && writer_[norm.modulation->source] > writer_[norm.input]) return;
    op::Add fused = *add;
    fused.next = norm;
    replace(Fusion::normed_sum, writer_[norm.input], fused, {index});
  }

  // A later layer's result would only take up memory until then. A Handoff may hide an attention.
  bool crosses_attention(int from, int to) const {
    for (; from < to; ++from) {
      if (as<op::Attention>(from) != nullptr || as<op::Handoff>(from) != nullptr) return true;
    }
    return false;
  }

  static bool is_plain(const op::Linear& linear) {
    return linear.projections.size() == 1 && !linear.gating && !linear.residual;
  }
  int width(ValueId value) const { return graph_.values[value].width; }
  bool spans_row(const op::Norm& norm) const {
    return graph_.weights[norm.norm.gain].columns == width(norm.input);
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
