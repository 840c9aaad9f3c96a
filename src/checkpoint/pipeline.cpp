#include "checkpoint/pipeline.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "checkpoint/bare_tensors.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/packed_tensors.h"
#include "checkpoint/pipeline_folder.h"
#include "checkpoint/quantize.h"
#include "checkpoint/vae_layouts.h"
#include "checkpoint/z_image_layouts.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

constexpr double kTurboShift = 3;
constexpr double kBaseShift = 6;

// A network that the transformer needs, and where people keep it.
struct Part {
  std::string_view folder;  // in a diffusers pipeline
  std::string_view flag;
  std::string_view landmark;
  std::string_view file;                        // as ComfyUI's guide names it
  std::string_view family;                      // the letters that other such files' names have
  std::vector<std::string_view> comfy_folders;  // beside the transformer's
};

const Part kTextEncoder{kTextEncoderFolder,      "--text-encoder", kTextEncoderLandmark,
                        "qwen_3_4b.safetensors", "qwen34b",        {"text_encoders", "clip"}};
const Part kVae{kVaeFolder, "--vae", kVaeLandmark, "ae.safetensors", "zimagevae", {"vae"}};

// "Z-Image_Turbo" becomes "zimageturbo".
std::string letters_of(const fs::path& name) {
  std::string letters;
  for (const unsigned char c : name.string()) {
    if (std::isalnum(c) != 0) letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

// The model's own folder, then ComfyUI's, which people may sort one level further.
std::vector<fs::path> neighbourhood(const fs::path& model, const Part& part) {
  const fs::path home = full_path(model).parent_path();
  std::vector<fs::path> folders{home};
  for (const fs::path& root : {home, home.parent_path(), home.parent_path().parent_path()}) {
    for (const std::string_view name : part.comfy_folders) {
      if (root / name != home && is_folder(root / name)) folders.push_back(root / name);
    }
  }
  return folders;
}

std::vector<fs::path> files_like(const Part& part, const fs::path& folder) {
  if (is_present(folder / part.file)) return {folder / part.file};
  if (is_present(folder / part.folder / "config.json")) return {folder / part.folder};
  std::vector<fs::path> files;
  for (const std::string_view extension : {".safetensors", ".gguf"}) {
    for (const fs::path& file : files_with_extension(folder, extension)) {
      if (letters_of(file.stem()).find(part.family) != std::string::npos) files.push_back(file);
    }
  }
  return files;
}

fs::path find_part(const Part& part, const fs::path& given, const fs::path& model,
                   const Checkpoint& model_file) {
  if (!given.empty()) return within_pipeline(given, part.folder);
  if (is_pipeline_folder(model)) return within_pipeline(model, part.folder);
  if (prefix_before(model_file, part.landmark)) return model;  // all in one file
  for (const fs::path& folder : neighbourhood(model_file.path, part)) {
    const std::vector<fs::path> files = files_like(part, folder);
    if (files.size() == 1) return files.front();
    if (files.empty()) continue;
    fail(Fault::usage, "{} could go with {} or {}; choose with {}", model.string(),
         files[0].string(), files[1].string(), part.flag);
  }
  fail(Fault::usage,
       "{} holds only the transformer, and there is no {} beside it or in ../{}; give {} a file, "
       "or Tongyi-MAI/Z-Image-Turbo",
       model.string(), part.file, part.comfy_folders.front(), part.flag);
}

fs::path find_tokenizer(const fs::path& given, const fs::path& model, const Checkpoint& encoder) {
  if (!given.empty()) return within_pipeline(given, kTokenizerFolder);
  if (is_pipeline_folder(model)) return within_pipeline(model, kTokenizerFolder);
  if (encoder.format == "GGUF") return encoder.path;
  const fs::path encoder_path = full_path(encoder.path);
  for (const fs::path& home :
       {encoder_path, encoder_path.parent_path(), full_path(model).parent_path()}) {
    for (const fs::path& folder : {home, home / kTokenizerFolder}) {
      if (is_present(folder / "tokenizer.json")) return folder;
    }
  }
  fail(Fault::usage,
       "{} has no tokenizer.json beside it; give --tokenizer that file of Qwen3's, or "
       "Tongyi-MAI/Z-Image-Turbo",
       encoder.path.string());
}

// Bare tensors, with the config that diffusers saved beside them if it did.
Checkpoint open_network(const fs::path& path) {
  Checkpoint file = open_bare_tensors(path);
  if (has_own_config(path)) {
    file.config = Config::read(find_container(path).folder / "config.json");
    check_quantization_method(file.config);
  }
  return file;
}

// People's own versions of either variant have names like "zImageRealism".
PipelineVariant variant_of_file(const fs::path& file) {
  const std::string name = letters_of(full_path(file).filename());
  if (name.find("turbo") != std::string::npos) return PipelineVariant::turbo;
  for (const std::string_view next : {"base", "bf16", "fp", "f16", "f32", "q", "iq", "udq"}) {
    if (name.starts_with(fmt::format("zimage{}", next))) return PipelineVariant::base;
  }
  return PipelineVariant::unknown;
}

// In the hub's cache, a folder is named by its commit, two levels below the repository's.
PipelineVariant variant_of_folder(const fs::path& folder, double shift) {
  fs::path named = full_path(folder);
  if (named.parent_path().filename() == "snapshots") named = named.parent_path().parent_path();
  if (variant_of_file(named) == PipelineVariant::turbo) return PipelineVariant::turbo;
  if (named.string().ends_with("Z-Image") || shift == kBaseShift) return PipelineVariant::base;
  return shift == kTurboShift ? PipelineVariant::turbo : PipelineVariant::unknown;
}

void read_schedule(Pipeline& pipeline) {
  Config& scheduler = pipeline.scheduler;
  if (is_pipeline_folder(pipeline.path)) {
    scheduler = Config::read(within_pipeline(pipeline.path, kSchedulerFolder) / kSchedulerConfig);
    scheduler.set("shift", scheduler.number("shift", 1));
    pipeline.variant = variant_of_folder(pipeline.path, scheduler.number("shift"));
  } else {
    pipeline.variant = variant_of_file(pipeline.transformer.path);
    scheduler = Config::empty(pipeline.path.string());
    scheduler.set("shift", pipeline.variant == PipelineVariant::base ? kBaseShift : kTurboShift);
  }
}

void require_fit(const Checkpoint& part, std::string_view key, const Checkpoint& transformer,
                 std::string_view wanted_key, std::string_view flag) {
  const int size = part.config.count(key);
  const int wanted = transformer.config.count(wanted_key);
  if (size == wanted) return;
  fail(Fault::bad_input, "{}: {} is {}, but {} needs {}; give {} the one that it was trained with",
       part.path.string(), key, size, transformer.path.string(), wanted, flag);
}

}  // namespace

bool is_pipeline(const fs::path& path) try {
  return is_pipeline_folder(path) || is_z_image(open_bare_tensors(path));
} catch (const Error&) {
  return false;
}

Pipeline open_pipeline(const fs::path& path, const PipelineOptions& options) {
  if (is_pipeline_folder(path)) check_pipeline_index(path);
  const Checkpoint file = open_network(within_pipeline(path, kTransformerFolder));
  Pipeline pipeline{.path = path, .transformer = present_transformer(file, options.loras)};
  const Checkpoint& transformer = pipeline.transformer;
  pipeline.text_encoder =
      open_text_encoder(find_part(kTextEncoder, options.text_encoder, path, file));
  require_fit(pipeline.text_encoder, "hidden_size", transformer, "cap_feat_dim", kTextEncoder.flag);
  pipeline.vae = present_vae(open_network(find_part(kVae, options.vae, path, file)));
  require_fit(pipeline.vae, "latent_channels", transformer, "in_channels", kVae.flag);
  pipeline.tokenizer = find_tokenizer(options.tokenizer, path, pipeline.text_encoder);
  read_schedule(pipeline);
  if (options.quantize) {
    quantize(pipeline.text_encoder, *options.quantize);
    quantize(pipeline.transformer, *options.quantize);
  }
  return pipeline;
}

}  // namespace quern
