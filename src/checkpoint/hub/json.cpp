#include "checkpoint/hub/json.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quern::hub {
namespace {

using nlohmann::json;

constexpr int64_t kLargestFile = int64_t{1} << 50;

bool stays_inside(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && path.is_relative() &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == '\\'; }) &&
         std::ranges::none_of(
             path, [](const auto& part) { return part.empty() || part == "." || part == ".."; });
}

[[noreturn]] void refuse_answer(const std::string& url) {
  fail(Fault::io, "{} did not answer as a Hugging Face hub does; check HF_ENDPOINT and any proxy",
       url);
}

RemoteFile parse_entry(const json& entry, const std::string& url) {
  const bool large = entry.contains("lfs") && entry["lfs"].is_object();
  const json& stored = large ? entry["lfs"] : entry;
  RemoteFile file{entry.at("path"), stored.at("size"), stored.at("oid")};
  if (!stays_inside(file.path)) {
    fail(Fault::bad_input, "{} lists a file outside the repository, {:?}; nothing was downloaded",
         url, file.path);
  }
  if (file.size < 0 || file.size > kLargestFile) refuse_answer(url);
  if (!is_hash(file.blob, large ? 64 : 40)) file.blob.clear();
  return file;
}

// The object under `key` in a JSON file, if there is one.
std::optional<json> read_section(const std::filesystem::path& file, const char* key) {
  json document = json::parse(std::ifstream(file), nullptr, /*allow_exceptions=*/false);
  if (!document.contains(key) || !document[key].is_object()) return std::nullopt;
  return std::make_optional<json>(std::move(document[key]));
}

}  // namespace

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string parse_commit(std::string_view text, const std::string& url) try {
  std::string commit = json::parse(text).at("sha");
  if (!is_hash(commit, 40)) refuse_answer(url);
  return commit;
} catch (const json::exception&) {
  refuse_answer(url);
}

std::vector<RemoteFile> parse_tree(std::string_view text, const std::string& url) try {
  std::vector<RemoteFile> files;
  for (const json& entry : json::parse(text)) {
    if (entry.at("type") == "file") files.push_back(parse_entry(entry, url));
  }
  return files;
} catch (const json::exception&) {
  refuse_answer(url);
}

std::optional<FileNames> read_listing(const std::filesystem::path& file) {
  const auto files = read_section(file, "files");
  if (!files) return std::nullopt;
  FileNames names;
  for (const auto& entry : files->items()) {
    if (stays_inside(entry.key())) names.insert(entry.key());
  }
  return names;
}

std::string format_listing(const FileNames& names) {
  json files = json::object();
  for (const std::string& name : names) files[name] = json::object();
  return json{{"files", files}}.dump();
}

FileNames read_shard_names(const std::filesystem::path& index) {
  FileNames shards;
  if (const auto weight_map = read_section(index, "weight_map")) {
    for (const json& shard : *weight_map) {
      if (!shard.is_string() || !stays_inside(shard)) return {};
      shards.insert(shard.get<std::string>());
    }
  }
  return shards;
}

}  // namespace quern::hub
