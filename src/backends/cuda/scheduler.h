// The state behind `schedule`. Its cases are in schedule_{rows,products,attention}.cpp.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/schedule.h"
#include "backends/gpu/step_input.h"

namespace quern::cuda {

class Scheduler {
 public:
  Scheduler(const Program& program, const Plan& plan, const Device& device,
            const Workspace& workspace, WeightStore& weights);
  Schedule run();

 private:
  /// A kernel that does nothing but keep the time of what the host does next.
  void add_pause(const std::string& name);
  void cut(Cut::Reason reason, int subject = 0) {
    schedule_.cuts.push_back({schedule_.kernels.size(), reason, subject});
  }
  void add_op(const op::Handoff& /*op*/) {
    add_pause("ops on the CPU");
    cut(Cut::handoff, op_);
  }

  void add_op(const op::Embed& op);
  void add_op(const op::Supply& op);
  void add_op(const op::Norm& op);
  void add_op(const op::Affine& op);
  void add_op(const op::Rotate& op);
  void add_op(const op::Activate& op);
  void add_op(const op::Apply& op);
  void add_op(const op::Clamp& op);
  void add_op(const op::Scale& op);
  void add_op(const op::Multiply& op);
  void add_op(const op::Modulate& op);
  void add_op(const op::Add& op);
  void add_op(const op::Convolve& op);
  void add_op(const op::Enlarge& op);
  void add_op(const op::GroupNorm& op);
  void add_op(const op::Narrow& op);
  void add_op(const op::Pool& op);
  MapParams map_params(ValueId input, ValueId output, std::optional<ValueId> second = {}) const;
  void add_modulation(MapParams params, const Modulation& modulation, const std::string& part);
  NormParams norm_params(const std::optional<RmsNorm>& norm,
                         const std::optional<Modulation>& modulation = {});
  Sum sum_params(const op::Add& op);
  Operand as_bf16(ValueId value);

  void add_op(const op::Linear& op);
  bool add_fp8_product(const op::Linear& op, const Epilogue& epilogue);
  void add_op(const op::Filter& op);
  void add_large_gemm(const LargeGemmParams& params);
  void add_op(const op::Experts& op);
  void add_expert_matvecs(const op::Experts& op, const Router& router, const Epilogue& up);
  void add_expert_gemms(const op::Experts& op, const Router& router, const Epilogue& up);
  Epilogue epilogue_of(const op::Linear& op);
  void add_matvec(MatvecParams params, const std::string& part, CostOf cost);
  void add_gemm(GemmParams params, const std::string& part, CostOf cost);
  bool next_is_small_matvec();
  bool on_hopper(const Matrix& matrix) const;
  int invariant_splits(const Matrix& matrix) const;
  int dense_block_rows(const Matrix& matrix, int rows, const Epilogue& epilogue) const;
  int gemm_block_rows(const Matrix& matrix, int rows) const;

  void add_op(const op::Attention& op);
  bool next_reads_settled_keys() const;
  void add_row_attention(AttentionParams params);
  void add_span_attention(AttentionParams params);
  CostOf attention_cost() const;
  HeadInput head_input(std::optional<ValueId> value, const HeadTransform& transform);

  template <typename Params>
  void add(void (*kernel)(const Launch&, const Params&), const Params& params,
           const std::string& part = "", CostOf cost = {}) {
    previous_ = {};
    schedule_.kernels.push_back(
        {op_, describe(graph_, plan_.ops[op_]) + (part.empty() ? "" : ": " + part),
         [kernel, params](const Launch& launch) { kernel(launch, params); }, std::move(cost)});
  }
  CostOf op_cost() const;
  template <typename T>
  const T* next_op() const {
    return op_ + 1 < std::ssize(plan_.ops) ? std::get_if<T>(&plan_.ops[op_ + 1]) : nullptr;
  }

  RopeParams rope_params(const std::optional<Rope>& rope);
  /// Null for no weight.
  const float* vector(std::optional<WeightId> weight);
  Operand operand(std::optional<ValueId> value) const;
  Operand scratch_rows(int64_t count, int columns);
  RowCount rows(ValueId value) const;
  int width(ValueId value) const { return graph_.values[value].width; }
  int columns(WeightId weight) const { return static_cast<int>(graph_.weights[weight].columns); }

  const Program& program_;
  const Graph& graph_;
  const Plan& plan_;
  const Device& device_;
  const Workspace& workspace_;
  WeightStore& weights_;
  StepInput input_;
  const Step& step_;
  Schedule schedule_;
  int op_ = 0;
  int last_attention_stored_ = -1;  // the cache, if any

  Carver scratch_;
  /// What the kernel before the next one did.
  struct Previous {
    bool spread_evenly = false;
    bool stored_keys = false;
  } previous_;
};

}  // namespace quern::cuda
