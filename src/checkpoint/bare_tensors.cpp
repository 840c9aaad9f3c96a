#include "checkpoint/bare_tensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gguf.h"
#include "checkpoint/packed_tensors.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

constexpr std::string_view kWeight = "weight";
// What a module may hold beside an FP8 weight, in ComfyUI's older and newer spelling. Activations
// are not rounded to FP8, so their scales are not needed.
constexpr std::array<std::string_view, 2> kScales{"scale_weight", "weight_scale"};
constexpr std::array<std::string_view, 5> kHarmless{kWeight, "bias", "scale_input", "input_scale",
                                                    "comfy_quant"};

Weight times_scales(const Weight& weight, std::vector<float> scales) {
  return edited(weight, Type::bf16,
                [scales = std::move(scales)](int64_t row, std::span<float> values) {
                  const float scale = scales[row % scales.size()];
                  for (float& value : values) value *= scale;
                });
}

std::vector<float> read_scales(const Checkpoint& file, const std::string& name, int64_t rows) {
  const auto found = file.tensors.find(name);
  if (found != file.tensors.end()) {
    const Weight& scales = found->second;
    const int64_t count = scales.matrices * scales.rows * scales.columns;
    const bool is_list = count == std::max(scales.rows, scales.columns);
    if (count == 1 || (count == rows && is_list)) return unpack(scales);
  }
  fail(Fault::unsupported,
       "{}: tensor {} is not one float or one for each row; use the BF16 file or a GGUF",
       file.path.string(), printable(name));
}

// An unknown neighbour could be a scale, and without it the weight would be silently wrong.
void apply_scales(Checkpoint& file, const StoredTensors& stored, const std::string& name) {
  const std::string module = name.substr(0, name.size() - kWeight.size());
  Weight& weight = file.tensors.at(name);
  for (auto next = stored.lower_bound(module);
       next != stored.end() && next->first.starts_with(module); ++next) {
    const std::string member = next->first.substr(module.size());
    if (std::ranges::count(kHarmless, member) > 0) continue;
    if (std::ranges::count(kScales, member) == 0) {
      fail(Fault::unsupported,
           "{}: tensor {} belongs to an unknown kind of FP8; use the BF16 file or a GGUF",
           file.path.string(), printable(next->first));
    }
    weight = times_scales(weight, read_scales(file, next->first, weight.rows));
    file.tensors.erase(next->first);
  }
}

void add_fp8_tensors(Checkpoint& file, const StoredTensors& stored) {
  const Encoding fp8{.type = Type::f8_e4m3};
  for (const auto& [name, tensor] : stored) {
    if (tensor.dtype != to_string(fp8) || tensor.shape.size() > 2 || !fits_weight(tensor.shape)) {
      continue;
    }
    file.unreadable.erase(name);
    const Weight weight = mapped_weight(name, fp8, tensor.shape, {tensor.data}, tensor.file);
    add_tensor(file, name, converted(weight, Type::bf16));
    if (name.ends_with(".weight")) apply_scales(file, stored, name);
  }
}

Checkpoint open_bare_safetensors(const std::filesystem::path& path) {
  Checkpoint file{.path = path, .format = "safetensors", .config = Config::empty(path.string())};
  const StoredTensors stored = read_safetensors(path);
  add_stored_tensors(file, stored);
  add_fp8_tensors(file, stored);
  return file;
}

Checkpoint open_bare_gguf(const std::filesystem::path& path) {
  Checkpoint file{.path = path, .format = "GGUF", .config = Config::empty(path.string())};
  for (const GgufFile& part : open_gguf_parts(path)) {
    for (const Weight& weight : part.weights()) add_tensor(file, weight.name, weight);
  }
  return file;
}

}  // namespace

Checkpoint open_bare_tensors(const std::filesystem::path& path) {
  const Container container = find_container(path);
  if (container.kind == Container::Kind::gguf) return open_bare_gguf(container.path);
  if (container.kind == Container::Kind::safetensors) return open_bare_safetensors(container.path);
  fail(Fault::bad_input, "{} holds no tensors; expected safetensors or GGUF", path.string());
}

std::optional<std::string> prefix_before(const Checkpoint& checkpoint, std::string_view landmark) {
  const auto search = [&](const auto& by_name) -> std::optional<std::string> {
    for (const auto& [name, tensor] : by_name) {
      if (!name.ends_with(landmark)) continue;
      std::string prefix = name.substr(0, name.size() - landmark.size());
      if (prefix.empty() || prefix.ends_with('.')) return prefix;
    }
    return {};
  };
  const auto prefix = search(checkpoint.tensors);
  return prefix ? prefix : search(checkpoint.unreadable);
}

Checkpoint network_with(const Checkpoint& file, std::string_view landmark, std::string_view what) {
  const std::optional<std::string> prefix = prefix_before(file, landmark);
  if (!prefix) {
    fail(Fault::bad_input, "{} is not {}: it has no tensor {}", file.path.string(), what, landmark);
  }
  for (const auto& [name, description] : file.unreadable) {
    if (!name.starts_with(*prefix) || !name.ends_with(".weight")) continue;
    fail(Fault::unsupported, "{}: tensor {} is {}; use a file in BF16, F16, F32, FP8 E4M3 or GGUF",
         file.path.string(), printable(name), description);
  }
  Checkpoint network{.path = file.path, .format = file.format, .config = file.config};
  for (const auto& [name, weight] : file.tensors) {
    if (name.starts_with(*prefix)) add_tensor(network, name.substr(prefix->size()), weight);
  }
  return network;
}

int count_modules(const Checkpoint& checkpoint, std::string_view list) {
  for (int count = 0;; ++count) {
    const std::string prefix = fmt::format("{}.{}.", list, count);
    const auto next = checkpoint.tensors.lower_bound(prefix);
    if (next == checkpoint.tensors.end() || !next->first.starts_with(prefix)) return count;
  }
}

}  // namespace quern
