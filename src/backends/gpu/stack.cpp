#include "backends/gpu/stack.h"

#include <optional>

namespace quern {

bool Stack::has_bias() const {
  return std::ranges::any_of(parts, [](const Projection& part) { return part.bias.has_value(); });
}

std::vector<StackedPart> stacked_parts(const Graph& graph, const Stack& stack, int tile_rows) {
  std::vector<StackedPart> parts;
  int64_t first = 0;
  for (const Projection& part : stack.parts) {
    const Weight& weight = graph.weights[part.weight];
    parts.push_back({&weight, first, stack.alternating ? 2 : 1});
    first += stack.alternating ? 1 : round_up<int64_t>(weight.rows, tile_rows);
  }
  return parts;
}

int stacked_tiles(const Graph& graph, const Stack& stack, int tile_rows) {
  const StackedPart last = stacked_parts(graph, stack, tile_rows).back();
  return static_cast<int>(ceil_div<int64_t>(last.place(last.weight->rows - 1) + 1, tile_rows));
}

std::vector<float> stacked_bias(const Graph& graph, const Stack& stack, int tile_rows) {
  const std::vector<StackedPart> parts = stacked_parts(graph, stack, tile_rows);
  const int64_t places = int64_t{stacked_tiles(graph, stack, tile_rows)} * tile_rows;
  std::vector<float> stacked(parts[0].weight->matrices * places);
  for (size_t index = 0; index < parts.size(); ++index) {
    const std::optional<WeightId> bias = stack.parts[index].bias;
    if (!bias) continue;
    const std::vector<float> values = unpack(graph.weights[*bias]);
    const int64_t rows = parts[index].weight->rows;
    for (int64_t i = 0; i < std::ssize(values); ++i)
      stacked[i / rows * places + parts[index].place(i % rows)] = values[i];
  }
  return stacked;
}

}  // namespace quern
