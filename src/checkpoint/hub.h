// Models by name, kept in the standard Hugging Face cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/progress.h"

namespace quern {

enum class Need : uint8_t {
  vocabulary,  // enough for `open_text_assets`
  model,
  checkpoint,  // the same, but a picture model is refused before any download
  // Of a picture model's repository, only that network; of any other, the model.
  text_encoder,
  vae,
  lora,  // the only safetensors file, or the one that `owner/name:file` names
};

/// Sees a repository's config.json before any weights are downloaded, and throws to refuse them.
/// A picture model has none, and is checked by its index.
using ConfigCheck = std::function<void(const std::filesystem::path& config)>;

/// The path of MODEL: a folder, a file, or `owner/name[:variant]`. A hub name is downloaded unless
/// the cache holds it, in which case the network is not touched.
std::filesystem::path locate_model(const std::string& model, Need need, const Progress& progress,
                                   const ConfigCheck& check = {});

/// Brings a hub model up to date, and gives its path.
std::filesystem::path pull_model(const std::string& name, const Progress& progress,
                                 const ConfigCheck& check = {});

struct CachedModel {
  std::string name;  // as `locate_model` takes it
  std::filesystem::path path;
  int64_t bytes = 0;
};
/// The models whose weights are all there, by name.
std::vector<CachedModel> list_cached_models();

/// Removes a repository, or one GGUF variant of it. Gives the bytes freed.
int64_t remove_cached_model(const std::string& name);

}  // namespace quern
