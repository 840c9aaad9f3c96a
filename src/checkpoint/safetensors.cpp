#include "checkpoint/safetensors.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMetadata = "__metadata__";

// Empty for types that are never read, whose sizes therefore need no check.
std::optional<int> element_bytes(std::string_view dtype) {
  if (dtype == "I64") return 8;
  if (dtype == "F32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16") return 2;
  if (dtype == "U8" || dtype == "F8_E4M3") return 1;
  return {};
}

// Counted from the end of the header.
Extent extent_of(const Config& entry, const StoredTensor& tensor) {
  const std::vector<int64_t> offsets = entry.integers("data_offsets");
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
    fail(Fault::bad_input, "{} has data_offsets {}; expected a start and an end", entry.source(),
         format_shape(offsets));
  }
  if (!entry.has("shape") || std::ranges::any_of(tensor.shape, [](int64_t n) { return n < 0; })) {
    fail(Fault::bad_input, "{} has no valid shape", entry.source());
  }
  const int64_t size = offsets[1] - offsets[0];
  const std::optional<int> element = element_bytes(tensor.dtype);
  if (element && size != saturating_product({saturating_product(tensor.shape), *element})) {
    fail(Fault::bad_input, "{} spans {} bytes, which is not the size of {} {}", entry.source(),
         size, tensor.dtype, format_shape(tensor.shape));
  }
  return {.begin = saturate(offsets[0]), .size = saturate(size)};
}

Config read_header(const MappedFile& file, HeaderReader& reader) {
  if (!is_safetensors(file)) refuse_foreign(file, "a safetensors file");
  const int64_t size = saturate(reader.read<uint64_t>());
  return Config::parse(reader.take(size), file.path().string());
}

void read_file(const fs::path& path, StoredTensors& tensors) {
  const auto file = std::make_shared<const MappedFile>(path);
  HeaderReader reader(*file);
  const Config header = read_header(*file, reader);

  std::vector<Extent> extents;
  for (const std::string& name : header.keys()) {
    if (name == kMetadata) continue;
    const Config entry = header.section(name);
    const auto [place, added] = tensors.try_emplace(
        name, StoredTensor{entry.text("dtype"), entry.integers("shape"), nullptr, file});
    if (!added) {
      fail(Fault::bad_input, "tensor {} is in both {} and {}; keep one model to a folder",
           printable(name), place->second.file->path().string(), path.string());
    }
    const Extent extent = extent_of(entry, place->second);
    extents.push_back({place->first, reader.position() + extent.begin, extent.size});
  }
  check_extents(*file, extents);
  for (const Extent& extent : extents) {
    tensors.find(extent.name)->second.data = file->bytes().data() + extent.begin;
  }
}

std::set<fs::path> shards_of(const Config& weight_map, const fs::path& folder) {
  std::set<fs::path> shards;
  for (const std::string& tensor : weight_map.keys()) {
    const std::string shard = weight_map.text(tensor);
    const fs::path relative = fs::path(shard).lexically_normal();
    const bool has_control = std::ranges::any_of(shard, [](uint8_t c) { return c < ' '; });
    if (shard.empty() || has_control || relative.has_root_path() || *relative.begin() == "..") {
      fail(Fault::bad_input, "{} names the shard {}; expected a file inside the model's folder",
           weight_map.source(), printable(shard));
    }
    shards.insert(folder / relative);
  }
  if (shards.empty()) fail(Fault::bad_input, "{} lists no tensors", weight_map.source());
  return shards;
}

// A lone model.safetensors comes before an index, which converters often leave behind.
std::set<fs::path> files_of(const fs::path& path) {
  const bool whole_folder = is_folder(path);
  const fs::path folder = whole_folder ? path : path.parent_path();
  for (const std::string_view stem : kWeightStems) {
    const std::string lone = fmt::format("{}.safetensors", stem);
    const fs::path single = whole_folder ? folder / lone : path;
    if (single.filename() == lone && is_present(single)) return {single};
    const fs::path index = folder / index_name(stem);
    if (!is_present(index)) continue;
    auto shards = shards_of(Config::read(index).section("weight_map"), folder);
    if (whole_folder || shards.contains(folder / path.filename())) return shards;
  }
  if (!whole_folder) return {path};
  const std::vector<fs::path> files = files_with_extension(folder, ".safetensors");
  return {files.begin(), files.end()};
}

}  // namespace

std::string index_name(std::string_view stem) {
  return fmt::format("{}.safetensors.index.json", stem);
}

bool is_safetensors(const MappedFile& file) {
  // The header's length, which is far below 2^40, and then the header itself.
  return file.text().size() > 8 && file.text().substr(5, 4) == std::string_view("\0\0\0{", 4);
}

StoredTensors read_safetensors(const fs::path& path) {
  const std::set<fs::path> files = files_of(path);
  require_parts({files.begin(), files.end()});
  StoredTensors tensors;
  for (const fs::path& file : files) read_file(file, tensors);
  return tensors;
}

Config read_safetensors_metadata(const fs::path& path) {
  const MappedFile file(path);
  HeaderReader reader(file);
  return read_header(file, reader).section(kMetadata);
}

}  // namespace quern
