#include "cli/measurements.h"

#include <fmt/format.h>

#include <optional>

#include "cli/console.h"

namespace quern::cli {

void print_kernels(const std::vector<KernelTotal>& kernels, double bandwidth) {
  if (kernels.empty()) return;
  KernelTotal all{.name = "total"};
  const auto print_row = [&](const KernelTotal& row) {
    const double rate = row.cost.bytes / row.seconds;
    print_line(fmt::format("  {:<36}{:>6}{:>12.1f}{:>10.2f}{:>9.1f}{:>6.0f}%{:>9.3f}", row.name,
                           row.calls, row.seconds * 1e6, row.cost.bytes / 1e6, rate / 1e9,
                           100 * rate / bandwidth, row.cost.flops / row.seconds / 1e12));
  };
  print_line(fmt::format("  {:<36}{:>6}{:>12}{:>10}{:>9}{:>7}{:>9}", "kernel", "calls", "time, us",
                         "MB", "GB/s", "share", "TFLOP/s"));
  for (const KernelTotal& kernel : kernels) {
    print_row(kernel);
    all.calls += kernel.calls;
    all.seconds += kernel.seconds;
    all.cost = all.cost + kernel.cost;
  }
  print_row(all);
}

std::string format_rate(const Measurement& measured) {
  return fmt::format("{:.1f} tok/s ({:.1f} to {:.1f})", measured.median(), measured.rates.front(),
                     measured.rates.back());
}

void add_kernels(JsonObject& json, const std::string& phase, const std::vector<KernelTotal>& totals,
                 double bandwidth) {
  std::vector<JsonObject> kernels;
  for (const KernelTotal& kernel : totals) {
    kernels.emplace_back()
        .add("name", kernel.name)
        .add("calls", kernel.calls)
        .add("seconds", kernel.seconds)
        .add("bytes", kernel.cost.bytes)
        .add("flops", kernel.cost.flops)
        .add("bandwidth_share", kernel.cost.bytes / kernel.seconds / bandwidth);
  }
  if (!kernels.empty()) json.add(phase + "_kernels", kernels);
}

void add_phase(JsonObject& json, const std::string& phase, const Measurement* measured,
               double bandwidth) {
  json.add(phase + "_tok_s", measured ? std::optional(measured->median()) : std::nullopt);
  if (measured == nullptr) return;
  json.add(phase + "_runs_tok_s", measured->rates);
  add_kernels(json, phase, measured->kernels, bandwidth);
}

}  // namespace quern::cli
