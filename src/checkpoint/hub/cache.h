// The Hugging Face cache. Under its root, a repository has:
//
//   models--OWNER--NAME/blobs/HASH              a file's bytes; HASH.incomplete while it arrives
//                       snapshots/COMMIT/PATH   a link to a blob
//                       refs/main               the current commit
//                       trees/COMMIT.json       huggingface_hub's listing of a commit
//                       .quern/COMMIT.json      ours
//   .locks/models--OWNER--NAME/HASH.lock        held while a blob is written
//
// Our listing is apart because, given one in trees/, huggingface_hub refuses offline a snapshot
// that lacks any file, and we leave out all that we do not need.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "checkpoint/hub/json.h"
#include "checkpoint/hub/remote.h"

namespace quern::hub {

/// Where `hf auth login` keeps the user's token.
std::filesystem::path token_file();

/// What the cache holds of one commit.
struct Snapshot {
  std::filesystem::path folder;
  FileNames present;
  std::optional<FileNames> listed;  // all that the commit has, when that is on record

  const FileNames& known() const { return listed ? *listed : present; }
  bool holds(const FileNames& names) const { return std::ranges::includes(present, names); }
};

class CachedRepository {
 public:
  explicit CachedRepository(const std::string& repository);
  /// The names of the repositories in the cache, sorted.
  static std::vector<std::string> all();

  bool exists() const { return std::filesystem::exists(folder_); }
  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path snapshot_folder(const std::string& commit) const;
  /// The snapshot that refs/main names; an empty one if there is none.
  Snapshot current() const;
  /// The files of every snapshot.
  FileNames all_files() const;

  /// Puts files into the revision's snapshot, downloading those whose blobs are missing.
  void add(const Revision& revision, const FileNames& names, const Progress& progress) const;
  /// Points refs/main at the revision, with every file that earlier downloads already hold.
  void make_current(const Revision& revision) const;

  /// Both give the bytes freed.
  int64_t remove_all() const;
  int64_t remove(const std::vector<std::string>& names) const;

 private:
  std::filesystem::path blob_path(const RemoteFile& file) const;
  std::filesystem::path partial_path(const RemoteFile& file) const;
  std::filesystem::path lock_path(const std::string& name) const;
  std::vector<std::filesystem::path> snapshot_folders() const;
  void add_file(const Revision& revision, const RemoteFile& file, const Progress& progress) const;
  void link(const Revision& revision, const RemoteFile& file) const;
  void write(const std::filesystem::path& file, const std::string& content) const;

  std::filesystem::path root_;
  std::filesystem::path folder_;
};

}  // namespace quern::hub
