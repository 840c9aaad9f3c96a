#include "backends/vulkan/product.h"

#include <algorithm>

namespace quern::vulkan {

Product::Product(Scheduler& scheduler, const Stack& stack, Operand input, RowCount count,
                 Operand result, int width)
    : layout(scheduler.weights().layout(stack)),
      matrix(scheduler.weights().matrix(stack)),
      source(input),
      rows(count),
      cost(scheduler.op_cost()) {
  epilogue.destinations[0] = {result, width, 0, stack.parts[0].bounds};
  epilogue.bias = scheduler.weights().bias(stack);
  if (stack.alternating) epilogue.up_bounds = stack.parts[1].bounds;
}

void Product::gate_pairs(const Glu& activation, const Bounds& bounds) {
  gate = kGatedByPairs;
  epilogue.activation = activation;
  epilogue.activated_bounds = bounds;
}

void Product::gate_other(const Glu& activation, Operand up, int width, int column) {
  gate = kGatingOther;
  epilogue.activation = activation;
  epilogue.other = up;
  epilogue.other_width = width;
  epilogue.other_column = column;
}

void Product::add_residual(Operand residual) {
  epilogue.other = residual;
  epilogue.other_width = epilogue.destinations[0].width;
}

std::vector<uint32_t> Product::constants(const std::vector<uint32_t>& own) const {
  bool bounded = epilogue.up_bounds != Bounds{} || epilogue.activated_bounds != Bounds{};
  bool ragged = epilogue.other_width % 4 != 0 || epilogue.other_column % 4 != 0;
  for (const Destination& destination : epilogue.destinations) {
    bounded |= destination.bounds != Bounds{};
    ragged |= destination.width % 4 != 0;
  }
  std::vector<uint32_t> all = layout.constants();
  for (const auto& more : {vulkan::constants(gate, bounded, ragged), own})
    all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace quern::vulkan
