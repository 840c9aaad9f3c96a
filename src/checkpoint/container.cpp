#include "checkpoint/container.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gguf.h"
#include "checkpoint/metal.h"
#include "checkpoint/mmproj_names.h"
#include "checkpoint/safetensors.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using Kind = Container::Kind;

Container file_container(const fs::path& path) {
  const MappedFile file(path);
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (is_gguf(file)) return {Kind::gguf, path, folder};
  if (is_metal(file)) return {Kind::metal, path, folder};
  if (is_safetensors(file)) return {Kind::safetensors, path, folder};
  if (path.extension() == ".json") return {Kind::no_weights, path, folder};
  refuse_foreign(file, "a safetensors, GGUF or gpt-oss Metal file");
}

std::optional<fs::path> only_gguf_model(const fs::path& folder) {
  std::set<std::string> models;
  for (const fs::path& file : files_with_extension(folder, ".gguf")) {
    if (!is_mmproj_name(file)) models.insert(gguf_parts(file).front().filename().string());
  }
  if (models.size() > 1) {
    fail(Fault::bad_input, "{} holds several GGUF models; name one of {}", folder.string(),
         fmt::join(models, ", "));
  }
  if (models.empty()) return {};
  return folder / *models.begin();
}

Container folder_container(const fs::path& folder) {
  if (!files_with_extension(folder, ".safetensors").empty()) {
    return {Kind::safetensors, folder, folder};
  }
  if (const auto model = only_gguf_model(folder)) return {Kind::gguf, *model, folder};
  if (is_present(folder / "model.bin")) return {Kind::metal, folder / "model.bin", folder};
  for (const std::string_view stem : kWeightStems) {
    if (is_present(folder / index_name(stem))) return {Kind::safetensors, folder, folder};
  }
  return {Kind::no_weights, folder, folder};
}

}  // namespace

Container find_container(const fs::path& path) {
  if (!is_folder(path)) return file_container(path);
  Container container = folder_container(path);
  if (container.kind != Kind::no_weights) return container;
  // A download of gpt-oss may consist of just one of these.
  for (const char* name : {"original", "metal"}) {
    if (!is_folder(path / name)) continue;
    Container inner = folder_container(path / name);
    if (inner.kind != Kind::no_weights) return inner;
  }
  return container;
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

fs::path full_path(const fs::path& path) {
  std::error_code ignored;
  return (fs::absolute(path, ignored) / "").lexically_normal().parent_path();
}

bool has_own_config(const fs::path& path) {
  if (is_folder(path)) return is_present(path / "config.json");
  const std::string name = path.filename().string();
  const auto starts = [&](std::string_view stem) { return name.starts_with(stem); };
  return std::ranges::any_of(kWeightStems, starts) &&
         is_present(path.parent_path() / "config.json");
}

std::vector<fs::path> files_with_extension(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.ends_with(extension) && !name.starts_with('.')) files.push_back(entry->path());
  }
  if (error) fail(Fault::io, "cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(files);
  return files;
}

void require_parts(const std::vector<fs::path>& parts) {
  const auto missing = std::ranges::find_if_not(parts, is_present);
  if (missing == parts.end()) return;
  fail(Fault::io, "{} is missing: only {} of the model's {} files are there; download the rest",
       missing->string(), std::ranges::count_if(parts, is_present), parts.size());
}

}  // namespace quern
