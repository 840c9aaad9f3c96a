#include "checkpoint/hub.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <optional>

#include "base/error.h"
#include "base/system.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/picture_files.h"
#include "checkpoint/hub/selection.h"
#include "checkpoint/mmproj_names.h"
#include "checkpoint/pipeline_folder.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using hub::CachedRepository;
using hub::FileNames;
using hub::ModelName;

bool offline() {
  std::string value = environment("HF_HUB_OFFLINE").value_or("");
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Runs `action`, turning the file system's exceptions into the library's.
template <typename Action>
auto in_cache(Action&& action) try {
  return action();
} catch (const fs::filesystem_error& error) {
  fail(Fault::io, "{}: {}; HF_HOME chooses the folder for downloaded models",
       error.path1().string(), error.code().message());
}

ModelName require_name(const std::string& text) {
  const auto name = hub::parse_model_name(text);
  if (!name) {
    fail(Fault::usage, "{:?} is not a hub name: expected owner/name or owner/name:VARIANT", text);
  }
  return *name;
}

FileNames gguf_files(const hub::GgufVariant& variant, Need need) {
  if (need == Need::vocabulary) return {variant.parts.front()};
  return {variant.parts.begin(), variant.parts.end()};
}

// The safetensors of a snapshot, if they and the config are all there; otherwise none.
FileNames complete_weights(const hub::Snapshot& snapshot) {
  if (!snapshot.present.contains(hub::kConfig)) return {};
  FileNames weights = hub::safetensors_files(snapshot.known(), snapshot.folder);
  return snapshot.holds(weights) ? weights : FileNames();
}

fs::path entry_of(const hub::PictureFiles& chosen, const fs::path& folder) {
  return chosen.entry.empty() ? folder : folder / chosen.entry;
}

// A choice that the cache cannot settle is left to the hub's listing, which may be longer.
std::optional<hub::PictureFiles> cached_picture_files(const ModelName& name, Need need,
                                                      const hub::Snapshot& snapshot) try {
  return hub::picture_files(name, need, snapshot.known(), snapshot.folder);
} catch (const Error&) {
  return std::nullopt;
}

bool holds(const hub::Snapshot& snapshot, const hub::PictureFiles& chosen) {
  return snapshot.holds(chosen.settings) && snapshot.holds(chosen.weights);
}

std::optional<fs::path> find_cached(const ModelName& name, Need need) {
  const hub::Snapshot snapshot = CachedRepository(name.repository).current();
  if (const auto chosen = cached_picture_files(name, need, snapshot)) {
    if (!holds(snapshot, *chosen)) return std::nullopt;
    return entry_of(*chosen, snapshot.folder);
  }
  if (need == Need::lora) return std::nullopt;
  if (hub::means_gguf(name, snapshot.known())) {
    const auto variant = hub::find_variant(name.variant, snapshot.known());
    if (!variant || !snapshot.holds(gguf_files(*variant, need))) return std::nullopt;
    // Any mmproj will do, and offline, a model that takes only text is better than nothing.
    const bool lacks_towers = hub::mmproj_files(*variant, snapshot.present).empty() &&
                              !hub::mmproj_files(*variant, snapshot.known()).empty();
    if (need == Need::model && lacks_towers && !offline()) return std::nullopt;
    return snapshot.folder / variant->parts.front();
  }
  // Other tools fetch file by file and keep no listing. Then a tokenizer is the sign that they
  // fetched the rest too, but offline, weights alone are better than nothing.
  FileNames companions;
  if (snapshot.listed) {
    companions = hub::companion_files(*snapshot.listed);
  } else if (!offline()) {
    companions = {hub::kTokenizer, hub::kTokenizerConfig};
  }
  if (need == Need::vocabulary) companions.insert(hub::kTokenizer);
  if (!snapshot.holds(companions) ||
      (need != Need::vocabulary && complete_weights(snapshot).empty())) {
    return std::nullopt;
  }
  return snapshot.folder;
}

FileNames names_in(const hub::Revision& revision) {
  FileNames files;
  for (const auto& [path, file] : revision.files) files.insert(path);
  return files;
}

void refuse_picture_model(const ModelName& name, const hub::Revision& revision) {
  const fs::path folder = CachedRepository(name.repository).snapshot_folder(revision.commit);
  if (!hub::picture_files(name, Need::model, names_in(revision), folder)) return;
  fail(Fault::unsupported, "{} is a model that makes pictures; use `quern image`", name.repository);
}

fs::path download(const ModelName& name, const hub::Revision& revision, Need need,
                  const Progress& progress, const ConfigCheck& check) {
  const CachedRepository cache(name.repository);
  const FileNames files = names_in(revision);
  fs::path path = cache.snapshot_folder(revision.commit);

  if (const auto chosen = hub::picture_files(name, need, files, path)) {
    if (need == Need::model && chosen->settings.contains(kPipelineIndex)) {
      cache.add(revision, {kPipelineIndex}, progress);
      check_pipeline_index(path);
    }
    cache.add(revision, chosen->settings, progress);
    cache.add(revision, hub::picture_files(name, need, files, path).value().weights, progress);
    path = entry_of(*chosen, path);
  } else if (hub::means_gguf(name, files)) {
    const hub::GgufVariant variant = hub::choose_variant(name, files);
    cache.add(revision, gguf_files(variant, need), progress);
    if (need == Need::model) cache.add(revision, hub::mmproj_files(variant, files), progress);
    path /= variant.parts.front();
  } else if (need == Need::vocabulary) {
    if (!files.contains(hub::kTokenizer)) {
      fail(Fault::unsupported, "{} has neither tokenizer.json nor a GGUF file", name.repository);
    }
    cache.add(revision, hub::companion_files(files), progress);
  } else {
    if (!files.contains(hub::kConfig) || hub::safetensors_files(files, path).empty()) {
      fail(Fault::unsupported,
           "{} has neither config.json with safetensors nor a GGUF file; look for a conversion",
           name.repository);
    }
    cache.add(revision, {hub::kConfig}, progress);
    if (check) check(path / hub::kConfig);
    cache.add(revision, hub::companion_files(files), progress);
    cache.add(revision, hub::safetensors_files(files, path), progress);
  }
  // Last, so that an interrupted update leaves the earlier commit in use.
  cache.make_current(revision);
  return path;
}

// Asks the hub about a MODEL that is neither a path nor cached.
hub::Revision look_up(const std::string& model, const ModelName& name, const Progress& progress) {
  const CachedRepository cache(name.repository);
  try {
    if (offline()) {
      fail(Fault::io, "{} is not {}in the cache at {}; unset HF_HUB_OFFLINE to download it", model,
           cache.exists() ? "complete " : "", cache.root().string());
    }
    return hub::fetch_revision(name.repository, progress);
  } catch (const Error& error) {
    std::error_code ignored;
    const bool meant_as_path = fs::is_directory(fs::path(name.repository).parent_path(), ignored);
    if (!meant_as_path || cache.exists() || error.fault() == Fault::cancelled) throw;
    fail(error.fault(), "{}: no such file or folder; as a hub name, {}", model, error.what());
  }
}

bool names_a_file(const ModelName& name) {
  const fs::path extension = fs::path(name.repository).extension();
  return name.variant.empty() && (extension == ".gguf" || extension == ".safetensors" ||
                                  extension == ".bin" || extension == ".json");
}

int64_t total_size(const fs::path& folder, const FileNames& files) {
  int64_t bytes = 0;
  for (const std::string& file : files) bytes += static_cast<int64_t>(fs::file_size(folder / file));
  return bytes;
}

void list_repository(const std::string& repository, std::vector<CachedModel>& models) {
  const hub::Snapshot snapshot = CachedRepository(repository).current();
  if (FileNames files = complete_weights(snapshot); !files.empty()) {
    files.merge(hub::companion_files(snapshot.present));
    models.push_back({repository, snapshot.folder, total_size(snapshot.folder, files)});
  }
  if (auto chosen = cached_picture_files({repository}, Need::model, snapshot);
      chosen && holds(snapshot, *chosen)) {
    chosen->weights.merge(chosen->settings);
    models.push_back({repository, entry_of(*chosen, snapshot.folder),
                      total_size(snapshot.folder, chosen->weights)});
  }
  for (const auto& variant : hub::gguf_variants(snapshot.known())) {
    FileNames files = gguf_files(variant, Need::model);
    if (!snapshot.holds(files)) continue;
    files.merge(hub::mmproj_files(variant, snapshot.present));
    models.push_back({repository + ":" + variant.name, snapshot.folder / variant.parts.front(),
                      total_size(snapshot.folder, files)});
  }
}

}  // namespace

fs::path locate_model(const std::string& model, Need need, const Progress& progress,
                      const ConfigCheck& check) {
  std::error_code problem;
  if (fs::exists(model, problem)) return model;
  if (problem) fail(Fault::io, "{}: {}", model, problem.message());
  return in_cache([&] {
    const auto name = hub::parse_model_name(model);
    if (!name || (names_a_file(*name) && !CachedRepository(name->repository).exists())) {
      fail(Fault::io, "{}: no such file or folder (a model on the hub is written owner/name)",
           model);
    }
    const Need files = need == Need::checkpoint ? Need::model : need;
    if (const auto path = find_cached(*name, files)) return *path;
    const hub::Revision revision = look_up(model, *name, progress);
    if (need == Need::checkpoint) refuse_picture_model(*name, revision);
    return download(*name, revision, files, progress, check);
  });
}

fs::path pull_model(const std::string& name, const Progress& progress, const ConfigCheck& check) {
  const ModelName parsed = require_name(name);
  if (offline()) fail(Fault::io, "cannot pull {} while HF_HUB_OFFLINE is set", name);
  return in_cache([&] {
    return download(parsed, hub::fetch_revision(parsed.repository, progress), Need::model, progress,
                    check);
  });
}

std::vector<CachedModel> list_cached_models() {
  return in_cache([] {
    std::vector<CachedModel> models;
    for (const std::string& repository : CachedRepository::all()) {
      list_repository(repository, models);
    }
    return models;
  });
}

int64_t remove_cached_model(const std::string& name) {
  const ModelName parsed = require_name(name);
  return in_cache([&] {
    const CachedRepository cache(parsed.repository);
    if (parsed.variant.empty() && cache.exists()) return cache.remove_all();
    const FileNames files = cache.all_files();
    const auto variant = hub::find_variant(parsed.variant, files);
    if (!variant) {
      fail(Fault::io, "{} is not in the cache at {}; `quern list` shows what is", name,
           cache.root().string());
    }
    std::vector<std::string> doomed = variant->parts;
    if (hub::gguf_variants(files).size() == 1) {  // the variants share their towers
      std::ranges::copy_if(files, std::back_inserter(doomed), is_mmproj_name);
    }
    return cache.remove(doomed);
  });
}

}  // namespace quern
