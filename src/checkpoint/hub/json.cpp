#include "checkpoint/hub/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_shape.h"
#include "checkpoint/config.h"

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

json parse_answer(std::string_view text, const std::string& url) {
  if (json_excess(measure_json(text))) refuse_answer(url);
  return json::parse(text);
}

}  // namespace

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string parse_commit(std::string_view text, const std::string& url) try {
  std::string commit = parse_answer(text, url).at("sha");
  if (!is_hash(commit, 40)) refuse_answer(url);
  return commit;
} catch (const json::exception&) {
  refuse_answer(url);
}

std::vector<RemoteFile> parse_tree(std::string_view text, const std::string& url) try {
  std::vector<RemoteFile> files;
  for (const json& entry : parse_answer(text, url)) {
    if (entry.at("type") == "file") files.push_back(parse_entry(entry, url));
  }
  return files;
} catch (const json::exception&) {
  refuse_answer(url);
}

std::optional<FileNames> read_listing(const std::filesystem::path& file) try {
  const Config listing = Config::read(file);
  if (!listing.has_section("files")) return std::nullopt;
  FileNames names;
  for (const std::string& name : listing.section("files").keys()) {
    if (stays_inside(name)) names.insert(name);
  }
  return names;
} catch (const Error&) {
  return std::nullopt;
}

std::string format_listing(const FileNames& names) {
  json files = json::object();
  for (const std::string& name : names) files[name] = json::object();
  return json{{"files", files}}.dump();
}

FileNames read_shard_names(const std::filesystem::path& index) try {
  const Config weight_map = Config::read(index).section("weight_map");
  FileNames shards;
  for (const std::string& tensor : weight_map.keys()) shards.insert(weight_map.text(tensor));
  return std::ranges::all_of(shards, stays_inside) ? shards : FileNames();
} catch (const Error&) {
  return {};
}

}  // namespace quern::hub
