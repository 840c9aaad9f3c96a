#include "backends/cpu/projector.h"

#include <algorithm>
#include <array>

namespace quern::cpu {
namespace {

int64_t operand_size(const Setup& setup) {
  const auto token = [&](const Projection& each) {
    return operand_bytes(setup.layout(each.weight));
  };
  return std::max(setup.largest<op::Linear>([&](const op::Linear& op) {
    return setup.most_rows(op.input) * token(op.projections[0]);
  }),
                  setup.largest<op::Experts>([&](const op::Experts& op) {
                    return setup.most_rows(op.input) * op.active *
                           std::max(token(op.gate), token(op.down));
                  }));
}

int64_t up_operand_size(const Setup& setup) {
  return setup.largest<op::Experts>([&](const op::Experts& op) {
    const Layout layout = setup.layout(op.up.weight);
    if (layout == setup.layout(op.gate.weight)) return int64_t{0};
    return setup.most_rows(op.input) * op.active * operand_bytes(layout);
  });
}

int64_t most_blocks(const Setup& setup) {
  return std::max(setup.largest<op::Linear>([&](const op::Linear& op) {
    return setup.most_rows(op.input) / kBlockTokens + 1;
  }),
                  setup.largest<op::Experts>([&](const op::Experts& op) {
                    return setup.most_rows(op.input) * op.active / kBlockTokens +
                           setup.graph().values[op.scores].width;
                  }));
}

}  // namespace

Projector::Projector(const Setup& setup, const Weights& weights, ThreadPool& pool)
    : kernels_(setup.kernels),
      weights_(weights),
      pool_(pool),
      operand_(operand_size(setup)),
      up_operand_(up_operand_size(setup)) {
  blocks_.reserve(most_blocks(setup));
}

int64_t Projector::bytes(const Setup& setup) {
  return operand_size(setup) + up_operand_size(setup);
}

void Projector::run(std::span<const Group> groups, const Input& input,
                    std::span<const Output> outputs) {
  split_into_blocks(groups);
  const Layout& layout = weights_.matrix(outputs[0].projection.weight).layout;
  prepare(input, layout, operand_.data());
  uint8_t* up_operand = operand_.data();
  if (const auto& up = outputs[0].up; up && weights_.matrix(up->weight).layout != layout) {
    up_operand = up_operand_.data();
    prepare(input, weights_.matrix(up->weight).layout, up_operand);
  }

  const auto panels_of = [&](const Output& output) {
    return weights_.matrix(output.projection.weight).panels;
  };
  int panels = 0;
  for (const Output& output : outputs) panels += panels_of(output);
  // A thread's consecutive tasks keep one block in its cache while the panels stream past.
  pool_.run(static_cast<int>(blocks_.size()) * panels, [&](int task, int) {
    int panel = task % panels;
    const Output* output = outputs.data();
    while (panel >= panels_of(*output)) panel -= panels_of(*output++);
    project(*output, blocks_[task / panels], panel, up_operand);
  });
}

// Evenly, since a block of a few tokens would read all the weights for little.
void Projector::split_into_blocks(std::span<const Group> groups) {
  blocks_.clear();
  for (const Group& group : groups) {
    if (group.count == 0) continue;
    const int size =
        round_up(ceil_div(group.count, ceil_div(group.count, kBlockTokens)), kLargestTile);
    for (int done = 0; done < group.count; done += size) {
      blocks_.push_back({group.matrix, group.first + done, std::min(size, group.count - done)});
    }
  }
}

void Projector::prepare(const Input& input, const Layout& layout, uint8_t* operand) {
  const int tile = kernels_.tile(layout);
  const int tiles = ceil_div(std::ranges::max(blocks_, {}, &Group::count).count, tile);
  const Normalization norm = weights_.normalization(input.norm);
  pool_.run(static_cast<int>(blocks_.size()) * tiles, [&](int task, int) {
    const Group& block = blocks_[task / tiles];
    const int first = block.first + task % tiles * tile;
    const int count = std::min(tile, block.first + block.count - first);
    if (count <= 0) return;
    std::array<const float*, kLargestTile> rows{};
    for (int i = 0; i < count; ++i) {
      const int64_t row = input.row_of_token == nullptr ? first + i : input.row_of_token[first + i];
      rows[i] = input.rows + row * layout.columns;
    }
    kernels_.prepare(layout, std::span(rows).first(count), norm,
                     operand + first * operand_bytes(layout));
  });
}

PanelProduct Projector::product(const Projection& projection, const Group& block, int panel,
                                const uint8_t* operand) const {
  const int64_t start = block.first * operand_bytes(weights_.matrix(projection.weight).layout);
  return weights_.product(projection, block.matrix, panel, operand + start);
}

void Projector::project(const Output& output, const Group& block, int panel,
                        const uint8_t* up_operand) const {
  const Matrix& matrix = weights_.matrix(output.projection.weight);
  const int first_row = panel * matrix.layout.panel_rows();
  const int64_t at = int64_t{block.first} * matrix.rows + first_row;
  kernels_.project(
      {.product = product(output.projection, block, panel, operand_.data()),
       .up = output.up ? product(*output.up, block, panel, up_operand) : PanelProduct{},
       .activation = output.activation,
       .tokens = block.count,
       .rows = std::min(matrix.layout.panel_rows(), matrix.rows - first_row),
       .residual = output.residual == nullptr ? nullptr : output.residual + at,
       .output = output.rows + at,
       .stride = matrix.rows});
}

}  // namespace quern::cpu
