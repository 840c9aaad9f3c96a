#include "checkpoint/hub/cache.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/file_lock.h"
#include "base/system.h"

namespace quern::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "models--";
constexpr auto kLockPoll = std::chrono::milliseconds(50);

fs::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  return environment("HOME").value_or(".") + path.substr(1);
}

fs::path home_folder() {
  if (const auto folder = environment("HF_HOME")) return expand_home(*folder);
  return expand_home(environment("XDG_CACHE_HOME").value_or("~/.cache")) / "huggingface";
}

fs::path cache_root() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = environment(variable)) return fs::absolute(expand_home(*folder));
  }
  return fs::absolute(home_folder() / "hub");
}

// -1 when there is no such file.
int64_t size_of(const fs::path& file) {
  std::error_code missing;
  return static_cast<int64_t>(fs::file_size(file, missing));
}

// The files below a folder, relative to it. A dangling link is not one.
FileNames files_below(const fs::path& folder) {
  FileNames names;
  std::error_code missing;
  for (const auto& entry : fs::recursive_directory_iterator(folder, missing)) {
    if (entry.is_regular_file(missing)) names.insert(entry.path().lexically_relative(folder));
  }
  return names;
}

// What removing a path would free: nothing for a link.
int64_t own_bytes(const fs::path& file) {
  return fs::is_symlink(file) ? 0 : std::max<int64_t>(size_of(file), 0);
}

}  // namespace

fs::path token_file() {
  const auto file = environment("HF_TOKEN_PATH");
  return file ? expand_home(*file) : home_folder() / "token";
}

CachedRepository::CachedRepository(const std::string& repository) : root_(cache_root()) {
  const size_t slash = repository.find('/');
  folder_ = root_ / fmt::format("{}{}--{}", kPrefix, repository.substr(0, slash),
                                repository.substr(slash + 1));
}

std::vector<std::string> CachedRepository::all() {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(cache_root(), missing)) {
    std::string name = entry.path().filename();
    const size_t separator = name.find("--", kPrefix.size());
    if (!name.starts_with(kPrefix) || separator == std::string::npos) continue;
    names.push_back(name.replace(separator, 2, "/").substr(kPrefix.size()));
  }
  std::ranges::sort(names);
  return names;
}

fs::path CachedRepository::snapshot_folder(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path CachedRepository::blob_path(const RemoteFile& file) const {
  return folder_ / "blobs" / file.blob;
}

fs::path CachedRepository::partial_path(const RemoteFile& file) const {
  return blob_path(file) += ".incomplete";
}

fs::path CachedRepository::lock_path(const std::string& name) const {
  return root_ / ".locks" / folder_.filename() / (name + ".lock");
}

std::vector<fs::path> CachedRepository::snapshot_folders() const {
  std::error_code missing;
  return {fs::directory_iterator(folder_ / "snapshots", missing), fs::directory_iterator()};
}

Snapshot CachedRepository::current() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  if (!is_hash(commit, 40)) return {};
  Snapshot snapshot{snapshot_folder(commit), files_below(snapshot_folder(commit))};
  for (const char* keeper : {".quern", "trees"}) {
    if (!snapshot.listed) snapshot.listed = read_listing(folder_ / keeper / (commit + ".json"));
  }
  return snapshot;
}

FileNames CachedRepository::all_files() const {
  FileNames names;
  for (const fs::path& snapshot : snapshot_folders()) names.merge(files_below(snapshot));
  return names;
}

void CachedRepository::add(const Revision& revision, const FileNames& names,
                           const Progress& progress) const {
  std::vector<const RemoteFile*> missing;
  int64_t bytes = 0;
  for (const std::string& name : names) {
    const auto found = revision.files.find(name);
    if (found == revision.files.end()) {
      fail(Fault::bad_input, "{} is incomplete on the hub: it lacks {}", revision.repository, name);
    }
    const RemoteFile& file = found->second;
    if (size_of(snapshot_folder(revision.commit) / name) == file.size) continue;
    missing.push_back(&file);
    if (size_of(blob_path(file)) != file.size) {
      bytes += file.size - std::clamp<int64_t>(size_of(partial_path(file)), 0, file.size);
    }
  }
  fs::create_directories(folder_ / "blobs");
  const auto available = static_cast<int64_t>(fs::space(folder_).available);
  if (bytes > available) {
    fail(Fault::io,
         "{} needs {} more but {} has {} free; make room, or set HF_HOME to another disk",
         revision.repository, format_bytes(bytes), root_.string(), format_bytes(available));
  }
  for (const RemoteFile* file : missing) add_file(revision, *file, progress);
}

void CachedRepository::add_file(const Revision& revision, const RemoteFile& file,
                                const Progress& progress) const {
  FileLock lock(lock_path(file.blob));
  while (!lock.try_lock()) {
    if (progress) {
      progress("waiting for another download of " + file.path,
               std::clamp<int64_t>(size_of(partial_path(file)), 0, file.size), file.size);
    }
    std::this_thread::sleep_for(kLockPoll);
  }
  if (size_of(snapshot_folder(revision.commit) / file.path) == file.size) return;
  if (size_of(blob_path(file)) != file.size) {
    fetch_file(revision, file, partial_path(file), progress);
    publish_file(partial_path(file), blob_path(file));
  }
  link(revision, file);
}

// The caller holds the blob's lock.
void CachedRepository::link(const Revision& revision, const RemoteFile& file) const {
  const fs::path entry = snapshot_folder(revision.commit) / file.path;
  if (size_of(entry) == file.size) return;
  fs::create_directories(entry.parent_path());
  fs::remove(entry);
  std::error_code no_links_here;
  fs::create_symlink(blob_path(file).lexically_relative(entry.parent_path()), entry, no_links_here);
  if (no_links_here) fs::rename(blob_path(file), entry);
}

void CachedRepository::make_current(const Revision& revision) const {
  FileNames names;
  for (const auto& [name, file] : revision.files) {
    names.insert(name);
    if (size_of(blob_path(file)) != file.size) continue;
    if (FileLock lock(lock_path(file.blob)); lock.try_lock()) link(revision, file);
  }
  FileLock lock(lock_path("refs"));
  while (!lock.try_lock()) std::this_thread::sleep_for(kLockPoll);
  write(folder_ / ".quern" / (revision.commit + ".json"), format_listing(names));
  write(folder_ / "refs" / "main", revision.commit);
}

// The caller holds the lock on refs.
void CachedRepository::write(const fs::path& file, const std::string& content) const {
  const fs::path draft = folder_ / ".quern" / "draft";
  fs::create_directories(draft.parent_path());
  fs::create_directories(file.parent_path());
  if (!(std::ofstream(draft, std::ios::binary) << content << std::flush)) {
    fail(Fault::io, "cannot write {}; is the disk full?", draft.string());
  }
  publish_file(draft, file);
}

int64_t CachedRepository::remove_all() const {
  int64_t freed = 0;
  for (const std::string& name : files_below(folder_)) freed += own_bytes(folder_ / name);
  fs::remove_all(folder_);
  return freed;
}

int64_t CachedRepository::remove(const std::vector<std::string>& names) const {
  int64_t freed = 0;
  std::set<fs::path> unused;
  std::set<fs::path> used;
  for (const fs::path& snapshot : snapshot_folders()) {
    for (const std::string& name : files_below(snapshot)) {
      const fs::path entry = snapshot / name;
      const bool doomed = std::ranges::count(names, name) > 0;
      if (fs::is_symlink(entry)) {
        (doomed ? unused : used).insert(folder_ / "blobs" / fs::read_symlink(entry).filename());
      }
      if (!doomed) continue;
      freed += own_bytes(entry);
      fs::remove(entry);
    }
  }
  for (const fs::path& blob : unused) {
    if (used.contains(blob)) continue;
    freed += own_bytes(blob);
    fs::remove(blob);
  }
  return freed;
}

}  // namespace quern::hub
