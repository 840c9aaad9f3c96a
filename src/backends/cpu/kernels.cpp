// Highway includes this file once for each instruction set.
#include "backends/cpu/kernels.h"

#include "backends/cpu/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/attention-inl.h"
#include "backends/cpu/convolution-inl.h"
#include "backends/cpu/float-inl.h"
#include "backends/cpu/integer-inl.h"
#include "backends/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

struct Format {
  void (*prepare)(const ScaledRow& row, int tokens, int token, uint8_t* tile);
  void (*multiply)(const PanelProduct& product, int tokens, float* sums);
};

template <class Implementation>
constexpr Format kFormat = {Implementation::prepare, Implementation::multiply};

template <class Packed, int kGroup, bool kHasOffset>
constexpr Format kInteger = kFormat<IntegerFormat<Packed, kGroup, kHasOffset>>;

template <int kBits>
Format linear_format(const Scheme& scheme) {
  // Only Q2_K, Q3_K and Q6_K have groups of half a run, and at their widths the rest have offsets.
  if constexpr (kBits == 2 || kBits == 3 || kBits == 6) {
    if (scheme.group < kRun) return kInteger<Codes<kBits>, kSmallestGroup, kBits == 2>;
  } else {
    if (!scheme.has_offset) return kInteger<Codes<kBits>, kRun, false>;
  }
  return kInteger<Codes<kBits>, kRun, true>;
}

Format format_of(const Layout& layout) {
  if (!layout.scheme) {
    if (layout.float_type == Type::bf16) return kFormat<FloatFormat<Type::bf16>>;
    if (layout.float_type == Type::f16) return kFormat<FloatFormat<Type::f16>>;
    return kFormat<FloatFormat<Type::f32>>;
  }
  const Scheme& scheme = *layout.scheme;
  if (scheme.codebook == Codebook::fp4) return kInteger<Codes<4, Codebook::fp4>, kRun, false>;
  if (scheme.codebook == Codebook::nonlinear)
    return kInteger<Codes<4, Codebook::nonlinear>, kRun, false>;
  switch (scheme.bits) {
    case 2: return linear_format<2>(scheme);
    case 3: return linear_format<3>(scheme);
    case 4: return linear_format<4>(scheme);
    case 5: return linear_format<5>(scheme);
    case 6: return linear_format<6>(scheme);
    default: return linear_format<8>(scheme);
  }
}

void prepare(const Layout& layout, std::span<const float* const> rows, Normalization norm,
             uint8_t* tile) {
  const Format format = format_of(layout);
  const auto tokens = static_cast<int>(rows.size());
  for (int token = 0; token < tokens; ++token) {
    format.prepare(ScaledRow(rows[token], layout.columns, norm), tokens, token, tile);
  }
}

void multiply(const PanelProduct& product, int tokens, float* sums) {
  std::fill_n(sums, tokens * kPanelRows, 0.0F);
  format_of(*product.layout).multiply(product, tokens, sums);
}

HWY_INLINE Floats result_of(const PanelProduct& product, const float* sums, int row, int rows) {
  const Floats bias =
      product.bias == nullptr ? hn::Zero(kF32) : load(product.bias + row, rows - row);
  return clamped(hn::MulAdd(hn::Load(kF32, sums + row), splat(product.multiplier), bias),
                 product.bounds);
}

void project(const PanelJob& job) {
  HWY_ALIGN float sums[kBlockTokens * kPanelRows];
  HWY_ALIGN float up_sums[kBlockTokens * kPanelRows];
  const bool gated = job.up.panel != nullptr;
  multiply(job.product, job.tokens, sums);
  if (gated) multiply(job.up, job.tokens, up_sums);
  for (int token = 0; token < job.tokens; ++token) {
    for (int row = 0; row < job.rows; row += kLanes) {
      const int64_t at = token * job.stride + row;
      Floats result = result_of(job.product, sums + token * kPanelRows, row, job.rows);
      if (gated)
        result = glu(job.activation, result,
                     result_of(job.up, up_sums + token * kPanelRows, row, job.rows));
      if (job.residual != nullptr) result = result + load(job.residual + at, job.rows - row);
      store(result, job.output + at, job.rows - row);
    }
  }
}

static_assert(kLargestTile % kIntegerTile == 0 && kLargestTile % kFloatTile == 0);
constexpr Kernels kKernels = {
    kInstructionSet, kLanes,        kIntegerTile, kFloatTile,  kMultipliesPairs<Type::bf16>,
    prepare,         project,       remember,     attend,      merge,
    conclude,        attend_nearby, normalize,    standardize, rotate,
    activate,        apply,         clamp,        soft_cap,    add_scaled,
    add_product,     add_tap,       keep_larger};

}  // namespace
}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <map>

#include "base/processor.h"

namespace quern::cpu {
namespace {

bool runs_here(int64_t target) {
#if HWY_ARCH_ARM
  if (target == HWY_NEON_WITHOUT_AES) return true;
  const ArmExtensions offered = arm_extensions();
  return offered.dot_products && (target == HWY_NEON || offered.bf16);
#else
  return (hwy::SupportedTargets() & target) != 0;
#endif
}

}  // namespace

std::vector<const Kernels*> available_kernels() {
  std::map<int64_t, const Kernels*> compiled;  // a lower bit is a better target
#define QUERN_LIST_KERNELS(target, space) compiled[target] = &space::kKernels;
  HWY_VISIT_TARGETS(QUERN_LIST_KERNELS)
#undef QUERN_LIST_KERNELS
  std::vector<const Kernels*> available;
  for (const auto& [target, kernels] : compiled) {
    if (runs_here(target)) available.push_back(kernels);
  }
  return available;
}

}  // namespace quern::cpu
#endif
