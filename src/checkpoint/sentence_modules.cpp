#include "checkpoint/sentence_modules.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/packed_tensors.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

// Packages move between versions, so only the class counts.
std::string class_name(const std::string& path) {
  return path.substr(path.rfind('.') + 1);
}

Config optional_config(const fs::path& file) {
  return is_present(file) ? Config::read(file) : Config::empty(file.string());
}

void require_file(const fs::path& file) {
  if (is_present(file)) return;
  fail(Fault::io, "{} is missing, though modules.json lists its folder; download the whole model",
       file.string());
}

Config module_config(const fs::path& folder) {
  require_file(folder / "config.json");
  return Config::read(folder / "config.json");
}

// The file is a bare list, and a Config an object.
std::vector<Config> listed_modules(const fs::path& file) {
  const TextFile stored(file, kLargestConfig);
  refuse_stand_in(stored.mapped());
  return Config::parse(fmt::format(R"({{"list":{}}})", stored.text()), file.string())
      .sections("list");
}

fs::path module_folder(const Config& module, const fs::path& root) {
  const fs::path path = fs::path(module.text("path")).lexically_normal();
  if (path.empty() || path.has_root_path() || *path.begin() == "..") {
    fail(Fault::bad_input, "{}: path is {}; expected a folder inside the model's", module.source(),
         printable(module.text("path")));
  }
  return root / path;
}

std::vector<std::string> pooling_modes(const Config& config) {
  constexpr std::array<std::pair<const char*, const char*>, 6> kFlags{
      {{"pooling_mode_cls_token", "cls"},
       {"pooling_mode_max_tokens", "max"},
       {"pooling_mode_mean_tokens", "mean"},
       {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
       {"pooling_mode_weightedmean_tokens", "weightedmean"},
       {"pooling_mode_lasttoken", "lasttoken"}}};
  if (config.has_text("pooling_mode")) return {config.text("pooling_mode")};
  std::vector<std::string> modes = config.texts("pooling_mode");
  if (!modes.empty()) return modes;
  for (const auto& [flag, mode] : kFlags) {
    if (config.flag(flag, false)) modes.emplace_back(mode);
  }
  return modes.empty() ? std::vector<std::string>{"mean"} : modes;
}

DenseModule read_dense(const fs::path& folder) {
  const fs::path file = folder / "model.safetensors";
  Checkpoint stored{.path = file, .config = module_config(folder)};
  const Config& config = stored.config;
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (config.text(key, "sentence_embedding") == "sentence_embedding") continue;
    fail(Fault::unsupported, "{}: {} is {}; only sentence_embedding is supported", config.source(),
         key, printable(config.text(key)));
  }
  require_file(file);
  add_stored_tensors(stored, read_safetensors(file));
  const auto tensor = [&](const std::string& name, const std::vector<int64_t>& shape) {
    Weight weight = stored.tensor(name, shape);
    weight.name = folder.filename().string() + "/" + name;
    return weight;
  };
  const int inputs = config.count("in_features");
  const int outputs = config.count("out_features");
  DenseModule dense{.weight = tensor("linear.weight", {outputs, inputs}),
                    .activation = class_name(config.text("activation_function", "Tanh")),
                    .residual = config.flag("use_residual", false)};
  if (config.flag("bias", true)) dense.bias = tensor("linear.bias", {outputs});
  if (dense.residual && inputs != outputs) {
    dense.residual_weight = tensor("residual.weight", {outputs, inputs});
  }
  return dense;
}

void read_modules(const fs::path& root, SentenceModules& modules) {
  const fs::path file = root / "modules.json";
  if (!is_present(file)) return;
  const std::vector<Config> listed = listed_modules(file);
  for (size_t index = 0; index < listed.size(); ++index) {
    const Config& module = listed[index];
    const std::string type = class_name(module.text("type"));
    if (index == 0 && type == "Transformer") continue;
    if (index == 1 && type == "Pooling") {
      const Config config = module_config(module_folder(module, root));
      modules.stated = true;
      modules.poolings = pooling_modes(config);
      modules.include_prompt = config.flag("include_prompt", true);
    } else if (index > 1 && type == "Dense") {
      modules.dense.push_back(read_dense(module_folder(module, root)));
    } else if (index > 1 && index + 1 == listed.size() && type == "Normalize") {
      modules.normalize = true;
    } else {
      fail(Fault::unsupported,
           "{}: module {} is {}; expected Transformer, Pooling, any Dense and perhaps Normalize",
           file.string(), index, printable(type));
    }
  }
}

void read_limit(const fs::path& root, SentenceModules& modules) {
  const Config transformer = optional_config(root / "sentence_bert_config.json");
  modules.lower_case = transformer.flag("do_lower_case", false);
  if (transformer.has("max_seq_length")) {
    modules.limit = transformer.count("max_seq_length");
    return;
  }
  // A tokenizer without a limit states a huge one.
  const Config tokenizer = optional_config(root / "tokenizer_config.json");
  if (tokenizer.has("model_max_length") &&
      tokenizer.number("model_max_length") <= kLargestDimension) {
    modules.limit = tokenizer.count("model_max_length");
  }
}

void read_settings(const fs::path& root, const Config& model, SentenceModules& modules) {
  const Config settings = optional_config(root / "config_sentence_transformers.json");
  const Config prompts = settings.section("prompts");
  for (const std::string& task : prompts.keys()) modules.prompts[task] = prompts.text(task);
  if (settings.has("default_prompt_name")) {
    modules.default_task = settings.text("default_prompt_name");
  }
  // Each version of the library has kept this in another place.
  const std::string oldest = model.text("sbert_ce_default_activation_function", "Sigmoid");
  const std::string older = model.section("sentence_transformers").text("activation_fn", oldest);
  const std::string activation = class_name(settings.text("activation_fn", older));
  modules.sigmoid_scores = activation == "Sigmoid";
  if (!modules.sigmoid_scores && activation != "Identity") {
    fail(Fault::unsupported, "{}: the scores' activation is {}; expected Sigmoid or Identity",
         root.string(), printable(activation));
  }
}

SentenceModules gguf_modules(const Checkpoint& checkpoint) {
  SentenceModules modules{
      .stated = true, .poolings = pooling_modes(checkpoint.config), .normalize = true};
  if (!checkpoint.has("dense_2.weight") && !checkpoint.has("dense_3.weight")) return modules;
  for (const std::string name : {"dense_2", "dense_3"}) {
    const Weight& weight = stored_tensor(checkpoint, name + ".weight");
    modules.dense.push_back({checkpoint.tensor(weight.name, {weight.rows, weight.columns})});
    if (checkpoint.has(name + ".bias")) {
      modules.dense.back().bias = checkpoint.tensor(name + ".bias", {weight.rows});
    }
  }
  return modules;
}

}  // namespace

SentenceModules read_sentence_modules(const Checkpoint& checkpoint) {
  const Container container = find_container(checkpoint.path);
  if (container.kind == Container::Kind::gguf) return gguf_modules(checkpoint);
  SentenceModules modules;
  read_modules(container.folder, modules);
  read_limit(container.folder, modules);
  read_settings(container.folder, checkpoint.config, modules);
  return modules;
}

}  // namespace quern
