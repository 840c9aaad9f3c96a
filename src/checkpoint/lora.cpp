#include "checkpoint/lora.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <utility>

#include "base/error.h"
#include "checkpoint/bare_tensors.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/renaming.h"
#include "checkpoint/safetensors.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

// One module's tensors in the file.
struct Update {
  std::string key;  // of one of them, for messages
  const Weight* down = nullptr;
  const Weight* up = nullptr;
  std::optional<double> alpha;
};

// Trainers put dots or underscores between the words of a module's name, and some words have
// underscores of their own, so names are compared with underscores throughout.
std::string flat(std::string_view name) {
  std::string result(name);
  std::ranges::replace(result, '.', '_');
  return result;
}

std::string module_name(std::string_view stem) {
  static const Renaming::Rules kRoots{{"transformer_", ""},      {"diffusion_model_", ""},
                                      {"base_model_model_", ""}, {"model_diffusion_model_", ""},
                                      {"lora_unet_", ""},        {"lora_transformer_", ""}};
  static const Renaming::Rules kSingleFileRoots{{"x_embedder", "all_x_embedder_2-1"},
                                                {"final_layer", "all_final_layer_2-1"}};
  return replace_start(kSingleFileRoots, replace_start(kRoots, flat(stem)));
}

// The modules that single files call otherwise. They share the rows of `up` equally.
std::vector<std::string> diffusers_modules(const std::string& module) {
  const std::string stem = module.substr(0, module.rfind('_'));
  if (module.ends_with("attention_qkv")) return {stem + "_to_q", stem + "_to_k", stem + "_to_v"};
  if (module.ends_with("attention_out")) return {stem + "_to_out_0"};
  return {module};
}

// Sums rows of `down`, a strip of columns at a time, which stays in vector registers.
class RowMixer {
 public:
  explicit RowMixer(const Weight& down)
      : rank_(down.rows), strips_(ceil_div(down.columns, kWidth) * rank_) {
    std::vector<float> values(round_up(down.columns, kWidth));
    for (int64_t row = 0; row < rank_; ++row) {
      unpack_row(down, 0, row, values);
      for (int64_t first = 0; first < down.columns; first += kWidth) {
        std::copy_n(&values[first], kWidth, strips_[first / kWidth * rank_ + row].begin());
      }
    }
  }

  void add(const Weight& up, int64_t row, float scale, std::span<float> values) const {
    thread_local std::vector<float> shares;
    shares.resize(rank_);
    unpack_row(up, 0, row, shares);
    for (float& share : shares) share *= scale;
    for (int64_t first = 0; first < std::ssize(values); first += kWidth) {
      const Strip sums = mix(&strips_[first / kWidth * rank_], shares);
      if (first + kWidth <= std::ssize(values)) {  // a known length, which vectorizes
        for (int64_t k = 0; k < kWidth; ++k) values[first + k] += sums[k];
      } else {
        for (int64_t k = 0; first + k < std::ssize(values); ++k) values[first + k] += sums[k];
      }
    }
  }

 private:
  static constexpr int64_t kWidth = 32;
  using Strip = std::array<float, kWidth>;

  static Strip mix(const Strip* rows, std::span<const float> shares) {
    Strip sums{};
    for (const float share : shares) {
#pragma GCC unroll 32
      for (int64_t k = 0; k < kWidth; ++k) sums[k] += share * (*rows)[k];
      ++rows;
    }
    return sums;
  }

  int64_t rank_;
  std::vector<Strip> strips_;  // [columns / kWidth, rank]
};

// peft's settings, which it keeps beside its file and diffusers keeps in the file's metadata.
class AdapterSettings {
 public:
  explicit AdapterSettings(const fs::path& file) {
    if (find_container(file).kind != Container::Kind::safetensors) return;
    const fs::path beside = file.parent_path() / "adapter_config.json";
    if (file.stem() == "adapter_model" && is_present(beside)) {
      config_ = Config::read(beside);
      return;
    }
    const Config metadata = read_safetensors_metadata(file);
    config_ = Config::parse(metadata.text("lora_adapter_metadata", "{}"), metadata.source());
    prefix_ = "transformer.";
  }

  double factor(const std::string& module, const Update& update) const {
    const auto rank = static_cast<double>(update.down->rows);
    const std::optional<double> alpha = update.alpha ? update.alpha : alpha_of(module);
    if (!alpha) return 1;
    return *alpha / (config_.flag(prefix_ + "use_rslora", false) ? std::sqrt(rank) : rank);
  }

 private:
  std::optional<double> alpha_of(const std::string& module) const {
    const Config exceptions = config_.section(prefix_ + "alpha_pattern");
    for (const std::string& ending : exceptions.keys()) {
      if (("_" + module).ends_with("_" + flat(ending))) return exceptions.number(ending);
    }
    const std::string key = prefix_ + "lora_alpha";
    return config_.has(key) ? std::optional(config_.number(key)) : std::nullopt;
  }

  Config config_;
  std::string prefix_;
};

class Merger {
 public:
  Merger(Checkpoint& transformer, const Lora& lora)
      : transformer_(transformer),
        strength_(lora.strength),
        path_(lora.path.string()),
        file_(open_bare_tensors(lora.path)),
        settings_(lora.path) {
    constexpr std::string_view kEnding = ".weight";
    for (auto& [name, weight] : transformer.tensors) {
      if (!name.ends_with(kEnding) || weight.matrices > 1) continue;
      targets_[flat(name.substr(0, name.size() - kEnding.size()))] = &weight;
    }
  }

  void merge() {
    read_updates();
    for (const auto& [module, update] : updates_) {
      const std::vector<std::string> parts = diffusers_modules(module);
      // Some files hold an update under both namings.
      const auto given = [&](const auto& part) {
        return part != module && updates_.contains(part);
      };
      if (std::ranges::any_of(parts, given)) continue;
      require_both_matrices(update);
      apply(update, parts, settings_.factor(module, update));
    }
  }

 private:
  void read_updates() {
    for (const auto& [key, weight] : file_.tensors) read_tensor(key, weight);
    for (const auto& [key, description] : file_.unreadable) {
      if (!key.ends_with(kAlpha)) refuse(key, fmt::format("is {}; expected floats", description));
      update_for(key, key.size() - kAlpha.size()).alpha = whole_number(key);
    }
    if (updates_.empty()) fail(Fault::bad_input, "{} holds no tensors; expected a LoRA", path_);
  }

  void read_tensor(const std::string& key, const Weight& weight) {
    if (key.ends_with(kAlpha)) {
      const float alpha = unpack(file_.tensor(key, {1})).front();
      if (!std::isfinite(alpha)) refuse(key, "is not a finite number");
      update_for(key, key.size() - kAlpha.size()).alpha = alpha;
      return;
    }
    for (const auto& [marker, role] : kMarkers) {
      const size_t at = key.find(marker);
      if (at == std::string::npos || !key.ends_with(".weight")) continue;
      if (std::exchange(update_for(key, at).*role, &weight) == nullptr) return;
      refuse(key, "repeats another; keep one adapter to a file");
    }
    refuse(key,
           "is not a LoRA's down or up matrix or alpha; DoRA, LoKr and LoHa are not supported");
  }

  // torch.tensor(16) is stored as an integer.
  double whole_number(const std::string& key) {
    if (stored_.empty()) stored_ = read_safetensors(file_.path);
    const StoredTensor& tensor = stored_.at(key);
    if (tensor.dtype != "I64" || saturating_product(tensor.shape) != 1) {
      refuse(key, "is not one number");
    }
    return static_cast<double>(read_as<int64_t>(tensor.data));
  }

  Update& update_for(const std::string& key, size_t stem_size) {
    const std::string module = module_name(key.substr(0, stem_size));
    for (const std::string& part : diffusers_modules(module)) {
      if (targets_.contains(part)) continue;
      refuse(key, fmt::format("matches nothing in {}; the LoRA may be for another model",
                              transformer_.path.string()));
    }
    return updates_.try_emplace(module, Update{.key = key}).first->second;
  }

  void require_both_matrices(const Update& update) const {
    if (update.down != nullptr && update.up != nullptr) return;
    refuse(update.key, fmt::format("has no {} matrix beside it", update.up ? "down" : "up"));
  }

  void check_shapes(const Update& update, const Weight& target, int64_t parts) const {
    const Weight& down = *update.down;
    const Weight& up = *update.up;
    if (down.matrices == 1 && up.matrices == 1 && down.rows == up.columns &&
        up.rows == parts * target.rows && down.columns == target.columns) {
      return;
    }
    refuse(update.key,
           fmt::format("is part of a product of [{}, {}] and [{}, {}]; expected [{}, {}]", up.rows,
                       up.columns, down.rows, down.columns, parts * target.rows, target.columns));
  }

  void apply(const Update& update, const std::vector<std::string>& parts, double factor) {
    const auto scale = static_cast<float>(strength_ * factor);
    const auto mixer = std::make_shared<const RowMixer>(*update.down);
    for (int64_t first = 0; const std::string& part : parts) {
      Weight& target = *targets_.at(part);
      check_shapes(update, target, std::ssize(parts));
      if (scale == 0) continue;
      const Weight up = slice_rows(*update.up, first, target.rows);
      first += target.rows;
      const Type type = is_float(target.encoding.type) ? target.encoding.type : Type::q8_0;
      target = edited(target, type, [mixer, up, scale](int64_t row, std::span<float> values) {
        mixer->add(up, row, scale, values);
      });
    }
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const {
    fail(Fault::bad_input, "{}: key {} {}", path_, printable(key), problem);
  }

  static constexpr std::string_view kAlpha = ".alpha";
  // An adapter's name may come between these and "weight".
  static constexpr std::array<std::pair<std::string_view, const Weight * Update::*>, 6> kMarkers{
      {{".lora_A.", &Update::down},
       {".lora_B.", &Update::up},
       {".lora_down.", &Update::down},
       {".lora_up.", &Update::up},
       {".lora.down.", &Update::down},
       {".lora.up.", &Update::up}}};

  Checkpoint& transformer_;
  float strength_;
  std::string path_;
  Checkpoint file_;
  StoredTensors stored_;
  AdapterSettings settings_;
  std::map<std::string, Weight*> targets_;
  std::map<std::string, Update> updates_;
};

}  // namespace

void merge_lora(Checkpoint& transformer, const Lora& lora) {
  if (!std::isfinite(lora.strength)) {
    fail(Fault::usage, "the strength of {} is {}; expected a finite number", lora.path.string(),
         lora.strength);
  }
  if (is_folder(lora.path)) {
    fail(Fault::usage, "{} is a folder; name the LoRA's safetensors file", lora.path.string());
  }
  Merger(transformer, lora).merge();
}

}  // namespace quern
