#include "backends/cpu/weights.h"

#include <algorithm>
#include <mutex>

#include "backends/cpu/repack.h"
#include "base/threads.h"

namespace quern::cpu {
namespace {

// What a thread repacks before it lets go of the source, so the most that it holds twice.
constexpr int64_t kTaskBytes = 8 << 20;

struct Uses {
  bool matrix = false;
  bool table = false;  // that is expected to become resident
  bool floats = false;
};

std::vector<Uses> uses_of(const Graph& graph) {
  std::vector<Uses> uses(graph.weights.size());
  const auto project = [&](const Projection& projection) {
    uses[projection.weight].matrix = true;
    if (projection.bias) uses[*projection.bias].floats = true;
  };
  for (const Op& op : graph.ops) {
    std::visit(Overloaded{[&](const op::Embed& embed) { uses[embed.table].table |= !embed.mapped; },
                          [&](const op::Linear& linear) { project(linear.projections[0]); },
                          [&](const op::Filter& filter) { project(filter.projection); },
                          [&](const op::Experts& experts) {
                            for (const auto& each : {experts.gate, experts.up, experts.down})
                              project(each);
                            if (experts.scales) uses[*experts.scales].floats = true;
                          },
                          [&](const auto&) {
                            for (const WeightId id : weights_of(op)) uses[id].floats = true;
                          }},
               op);
  }
  return uses;
}

Matrix plan_matrix(const Setup& setup, WeightId id) {
  const Weight& weight = setup.graph().weights[id];
  const Layout layout = setup.layout(id);
  const auto rows = static_cast<int>(weight.rows);
  return {layout, rows, ceil_div(rows, layout.panel_rows()), layout.panel_bytes(),
          repacked_multiplier(weight.encoding)};
}

int64_t packed_bytes(const Weight& weight, const Matrix& matrix) {
  return weight.matrices * matrix.panels * matrix.panel_bytes;
}

struct RepackTask {
  WeightId weight;
  int matrix;
  int first_panel;
  int panels;
};

void run(const RepackTask& task, const Weight& weight, const Matrix& matrix) {
  const int64_t rows = matrix.layout.panel_rows();
  for (int panel = task.first_panel; panel < task.first_panel + task.panels; ++panel) {
    repack_panel(weight, task.matrix, panel * rows, matrix.layout,
                 matrix.panel(task.matrix, panel));
  }
  const int64_t first = task.first_panel * rows;
  release_pages(slice_rows(weight, first, std::min(task.panels * rows, weight.rows - first)),
                task.matrix);
}

}  // namespace

Weights::Weights(const Setup& setup, const Progress& progress)
    : matrices_(setup.graph().weights.size()), floats_(matrices_.size()) {
  const std::vector<Weight>& weights = setup.graph().weights;
  const std::vector<Uses> uses = uses_of(setup.graph());
  std::vector<int64_t> offsets = {0};
  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    if (uses[id].floats) floats_[id] = unpack(weights[id]);
    if (uses[id].matrix) matrices_[id] = plan_matrix(setup, id);
    offsets.push_back(offsets.back() + packed_bytes(weights[id], matrices_[id]));
  }
  memory_ = PageBuffer(offsets.back());
  if (setup.lock_weights) memory_.lock();
  for (size_t id = 0; id < weights.size(); ++id) matrices_[id].data = memory_.data() + offsets[id];
  repack(setup, progress);
}

int64_t Weights::bytes(const Setup& setup) {
  const std::vector<Uses> uses = uses_of(setup.graph());
  int64_t bytes = 0;
  for (WeightId id = 0; id < std::ssize(uses); ++id) {
    const Weight& weight = setup.graph().weights[id];
    if (uses[id].floats)
      bytes += weight.matrices * weight.rows * weight.columns * int64_t{sizeof(float)};
    if (uses[id].matrix) bytes += packed_bytes(weight, plan_matrix(setup, id));
    // Of a tied table, only the rows in use come back from the file.
    if (uses[id].table && !uses[id].matrix) bytes += weight.bytes();
  }
  return bytes;
}

PanelProduct Weights::product(const Projection& projection, int index, int panel,
                              const uint8_t* operand) const {
  const Matrix& packed = matrix(projection.weight);
  const float* bias = floats(projection.bias);
  if (bias != nullptr) bias += int64_t{index} * packed.rows + panel * packed.layout.panel_rows();
  return {&packed.layout, packed.panel(index, panel), operand, packed.multiplier,
          bias,           projection.bounds};
}

void Weights::repack(const Setup& setup, const Progress& progress) {
  const std::vector<Weight>& weights = setup.graph().weights;
  std::vector<RepackTask> tasks;
  int64_t total = 0;
  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    const Matrix& matrix = matrices_[id];
    if (matrix.panels == 0) continue;
    total += packed_bytes(weights[id], matrix);
    const auto most = static_cast<int>(ceil_div(kTaskBytes, matrix.panel_bytes));
    for (int index = 0; index < weights[id].matrices; ++index) {
      for (int first = 0; first < matrix.panels; first += most) {
        tasks.push_back({id, index, first, std::min(most, matrix.panels - first)});
      }
    }
  }
  std::mutex reporting;
  int64_t done = 0;
  parallel_for(setup.threads, std::ssize(tasks), [&](int64_t index, int) {
    const RepackTask& task = tasks[index];
    run(task, weights[task.weight], matrices_[task.weight]);
    const std::lock_guard lock(reporting);
    done += task.panels * matrices_[task.weight].panel_bytes;
    if (progress) progress("loading weights", done, total);
  });
}

}  // namespace quern::cpu
