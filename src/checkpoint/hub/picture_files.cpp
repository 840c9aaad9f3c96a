#include "checkpoint/hub/picture_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "base/error.h"
#include "checkpoint/pipeline_folder.h"

namespace quern::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".safetensors";
constexpr char kComfyTransformers[] = "split_files/diffusion_models/z_image";
constexpr char kComfyTextEncoder[] = "split_files/text_encoders/qwen_3_4b.safetensors";
constexpr char kComfyVae[] = "split_files/vae/ae.safetensors";

// The files in one folder of a pipeline, by their names within it.
FileNames files_under(const std::string& part, const FileNames& files) {
  FileNames inner;
  for (const std::string& file : files) {
    if (file.starts_with(part + '/')) inner.insert(file.substr(part.size() + 1));
  }
  return inner;
}

void add_under(const std::string& part, const FileNames& inner, FileNames& files) {
  for (const std::string& file : inner) files.insert(fmt::format("{}/{}", part, file));
}

PictureFiles pipeline_files(Need need, const FileNames& files, const fs::path& folder) {
  PictureFiles chosen{.settings = {kPipelineIndex}};
  const auto add_network = [&](const std::string& part, std::string_view stem) {
    const FileNames inner = files_under(part, files);
    add_under(part, companion_files(inner), chosen.settings);
    add_under(part, {kConfig}, chosen.settings);
    FileNames weights = safetensors_files(inner, folder / part, stem);
    if (weights.empty()) weights = {fmt::format("{}{}", stem, kExtension)};
    add_under(part, weights, chosen.weights);
  };
  const bool whole = need == Need::model;
  if (whole || need == Need::vocabulary) {
    add_under(kTokenizerFolder, companion_files(files_under(kTokenizerFolder, files)),
              chosen.settings);
    add_under(kTokenizerFolder, {kTokenizer}, chosen.settings);
  }
  if (whole || need == Need::text_encoder) add_network(kTextEncoderFolder, kTransformersStem);
  if (whole || need == Need::vae) add_network(kVaeFolder, kDiffusersStem);
  if (whole) {
    add_network(kTransformerFolder, kDiffusersStem);
    add_under(kSchedulerFolder, {kSchedulerConfig}, chosen.settings);
  }
  return chosen;
}

std::vector<std::string> safetensors_from(std::string_view start, const FileNames& files) {
  std::vector<std::string> found;
  std::ranges::copy_if(files, std::back_inserter(found), [&](const std::string& file) {
    return file.starts_with(start) && file.ends_with(kExtension);
  });
  return found;
}

// The only choice, or the only one whose name ends with `wanted`.
std::string choose_file(const ModelName& name, const std::vector<std::string>& choices,
                        const std::string& wanted) {
  std::vector<std::string> fitting;
  for (const std::string& file : choices) {
    const std::string stem = fs::path(file).stem();
    if (stem == wanted || file == wanted) return file;
    if (stem.ends_with(wanted) || file.ends_with(wanted)) fitting.push_back(file);
  }
  if (fitting.size() == 1) return fitting.front();
  if (choices.empty()) fail(Fault::bad_input, "{} has no safetensors file", name.repository);
  fail(Fault::bad_input, "{0} has no single such file; write {0}:FILE with one of {1}",
       name.repository, fmt::join(choices, ", "));
}

PictureFiles one_file(const std::string& file) {
  return {.weights = {file}, .entry = file};
}

}  // namespace

std::optional<PictureFiles> picture_files(const ModelName& name, Need need, const FileNames& files,
                                          const fs::path& folder) {
  if (need == Need::lora) {
    return one_file(choose_file(name, safetensors_from("", files), name.variant));
  }
  if (name.variant.empty() && files.contains(kPipelineIndex)) {
    return pipeline_files(need, files, folder);
  }
  const std::vector<std::string> transformers = safetensors_from(kComfyTransformers, files);
  if (transformers.empty() || need == Need::vocabulary) return {};
  if (need != Need::model) return one_file(need == Need::vae ? kComfyVae : kComfyTextEncoder);
  PictureFiles chosen =
      one_file(choose_file(name, transformers, name.variant.empty() ? "bf16" : name.variant));
  chosen.weights.insert({kComfyTextEncoder, kComfyVae});
  return chosen;
}

}  // namespace quern::hub
