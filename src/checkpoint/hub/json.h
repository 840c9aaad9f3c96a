// The JSON documents that the hub and its cache hold. None of them is trusted.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/hub/remote.h"

namespace quern::hub {

/// Paths within a repository.
using FileNames = std::set<std::string>;

/// Whether `text` is that many lower-case hex digits, and so safe as a file name.
bool is_hash(std::string_view text, size_t digits);

/// The commit in an answer from /api/models/NAME/revision.
std::string parse_commit(std::string_view text, const std::string& url);

/// The files on a page of /api/models/NAME/tree. Refuses a path that would leave its folder.
std::vector<RemoteFile> parse_tree(std::string_view text, const std::string& url);

/// The keys of a cached listing's "files", unless it is missing or damaged.
std::optional<FileNames> read_listing(const std::filesystem::path& file);
std::string format_listing(const FileNames& names);

/// The shards that a model.safetensors.index.json names; none when it is damaged.
FileNames read_shard_names(const std::filesystem::path& index);

}  // namespace quern::hub
