#include "checkpoint/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/views.h"

namespace quern {

enum class GgufFile::ValueType : uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64,
};

namespace {

namespace fs = std::filesystem;

// Far beyond any real file, and small enough that damage cannot ask for much memory.
constexpr int64_t kMostEntries = 1 << 18;
constexpr int64_t kLongestArray = 1 << 22;
constexpr int64_t kLongestString = 1 << 26;
constexpr int64_t kLargestMetadata = 1 << 27;

constexpr std::array<std::pair<uint32_t, Type>, 16> kTypes{{
    {0, Type::f32},
    {1, Type::f16},
    {2, Type::q4_0},
    {3, Type::q4_1},
    {6, Type::q5_0},
    {7, Type::q5_1},
    {8, Type::q8_0},
    {10, Type::q2_k},
    {11, Type::q3_k},
    {12, Type::q4_k},
    {13, Type::q5_k},
    {14, Type::q6_k},
    {20, Type::iq4_nl},
    {23, Type::iq4_xs},
    {30, Type::bf16},
    {39, Type::mxfp4_gguf},
}};

std::string refused_type_name(uint32_t id) {
  static const std::map<uint32_t, std::string> names{{4, "4 (MXFP4 as early Ollama wrote it)"},
                                                     {9, "Q8_1"},
                                                     {15, "Q8_K"},
                                                     {16, "IQ2_XXS"},
                                                     {17, "IQ2_XS"},
                                                     {18, "IQ3_XXS"},
                                                     {19, "IQ1_S"},
                                                     {21, "IQ3_S"},
                                                     {22, "IQ2_S"},
                                                     {24, "I8"},
                                                     {25, "I16"},
                                                     {26, "I32"},
                                                     {27, "I64"},
                                                     {28, "F64"},
                                                     {29, "IQ1_M"},
                                                     {34, "TQ1_0"},
                                                     {35, "TQ2_0"},
                                                     {40, "NVFP4"},
                                                     {41, "Q1_0"}};
  return names.contains(id) ? names.at(id) : std::to_string(id);
}

std::string_view read_string(HeaderReader& reader) {
  return reader.take(reader.at_most(reader.read<uint64_t>(), kLongestString, "a string's length"));
}

struct TensorEntry {
  Encoding encoding;
  std::vector<int64_t> shape;
  Extent extent;  // from the start of the data
};

TensorEntry read_tensor_entry(HeaderReader& reader, const std::string& source) {
  TensorEntry entry{.extent = {.name = read_string(reader)}};
  std::vector<int64_t>& shape = entry.shape;
  shape.resize(reader.at_most(reader.read<uint32_t>(), 4, "a tensor's rank"));
  for (int64_t& extent : shape) extent = saturate(reader.read<uint64_t>());
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  if (shape.empty()) shape.push_back(1);
  std::ranges::reverse(shape);  // the file lists the innermost dimension first
  shape = with_taps_joined(std::move(shape));

  const std::string name = printable(entry.extent.name);
  const auto id = reader.read<uint32_t>();
  const auto* known = std::ranges::find(kTypes, id, &std::pair<uint32_t, Type>::first);
  if (known == kTypes.end()) {
    fail(Fault::unsupported,
         "{}: tensor {} has type {}, which is not supported; use a file such as Q4_K_M or Q8_0",
         source, name, refused_type_name(id));
  }
  entry.encoding.type = known->second;
  if (!fits_weight(shape) || shape.back() % block_size(entry.encoding) != 0) {
    fail(Fault::bad_input, "{}: tensor {} is {}; expected rows of whole {} blocks", source, name,
         format_shape(shape), to_string(entry.encoding));
  }
  std::vector<int64_t> factors = shape;
  factors.back() = row_size(entry.encoding, shape.back()).codes;
  entry.extent.begin = saturate(reader.read<uint64_t>());
  entry.extent.size = saturating_product(factors);
  return entry;
}

void check_part(const Config& metadata, int64_t index, int64_t count) {
  const int stored_index = metadata.index("split.no", 0);
  const int stored_count = std::max(1, metadata.index("split.count", 1));
  if (stored_index == index && stored_count == count) return;
  fail(Fault::bad_input,
       "{} is part {} of {} but is named as part {} of {}; keep the parts' published names",
       metadata.source(), stored_index + 1, stored_count, index + 1, count);
}

}  // namespace

GgufFile::GgufFile(const fs::path& path)
    : file_(std::make_shared<const MappedFile>(path)), metadata_(Config::empty(path.string())) {
  if (!is_gguf(*file_)) refuse_foreign(*file_, "a GGUF file");
  HeaderReader reader(*file_, 4);
  const auto version = reader.read<uint32_t>();
  if (version != 2 && version != 3) {
    fail(Fault::unsupported, "{} is GGUF version {}; expected version 2 or 3, little-endian",
         path.string(), version);
  }
  tensor_count_ = reader.at_most(reader.read<uint64_t>(), kMostEntries, "the tensor count");
  const int64_t keys = reader.at_most(reader.read<uint64_t>(), kMostEntries, "the key count");
  for (int64_t i = 0; i < keys; ++i) {
    read_entry(reader);
    reader.at_most(reader.position(), kLargestMetadata, "the size of the metadata");
  }
  tensor_table_ = reader.position();
}

void GgufFile::read_entry(HeaderReader& reader) {
  const std::string_view key = read_string(reader);
  if (metadata_.has(key) || arrays_.contains(key)) {
    fail(Fault::bad_input, "{} holds the key {} twice", metadata_.source(), printable(key));
  }
  const auto type = reader.read<ValueType>();
  if (type != ValueType::array) {
    metadata_.set(key, read_scalar(reader, type, key));
    return;
  }
  Array array{.type = reader.read<ValueType>()};
  array.count = reader.at_most(reader.read<uint64_t>(), kLongestArray, "an array's length");
  array.position = reader.position();
  for (int64_t i = 0; i < array.count; ++i) {
    if (array.type == ValueType::string) {
      read_string(reader);
    } else {
      read_scalar(reader, array.type, key);
    }
  }
  arrays_.emplace(key, array);
}

Config::Value GgufFile::read_scalar(HeaderReader& reader, ValueType type,
                                    std::string_view key) const {
  switch (type) {
    case ValueType::u8: return int64_t{reader.read<uint8_t>()};
    case ValueType::i8: return int64_t{reader.read<int8_t>()};
    case ValueType::u16: return int64_t{reader.read<uint16_t>()};
    case ValueType::i16: return int64_t{reader.read<int16_t>()};
    case ValueType::u32: return int64_t{reader.read<uint32_t>()};
    case ValueType::i32: return int64_t{reader.read<int32_t>()};
    case ValueType::u64: return saturate(reader.read<uint64_t>());
    case ValueType::i64: return reader.read<int64_t>();
    case ValueType::f32: return double{reader.read<float>()};
    case ValueType::f64: return reader.read<double>();
    case ValueType::boolean: return reader.read<uint8_t>() != 0;
    case ValueType::string: return std::string(read_string(reader));
    default:
      fail(Fault::bad_input, "{}: key {} has value type {}; expected a number, a flag or a string",
           metadata_.source(), printable(key), static_cast<uint32_t>(type));
  }
}

template <typename T, typename Stored>
std::vector<T> GgufFile::read_array(std::string_view key, std::string_view expected) const {
  std::vector<T> values;
  const auto found = arrays_.find(key);
  if (found == arrays_.end()) return values;
  const Array& array = found->second;
  HeaderReader reader(*file_, array.position);
  values.reserve(array.count);
  for (int64_t i = 0; i < array.count; ++i) {
    Config::Value value = read_scalar(reader, array.type, key);
    Stored* stored = std::get_if<Stored>(&value);
    if (stored == nullptr) {
      fail(Fault::bad_input, "{}: {} is not an array of {}", metadata_.source(), key, expected);
    }
    values.push_back(static_cast<T>(std::move(*stored)));
  }
  return values;
}

std::vector<std::string> GgufFile::strings(std::string_view key) const {
  return read_array<std::string, std::string>(key, "strings");
}

std::vector<float> GgufFile::floats(std::string_view key) const {
  return read_array<float, double>(key, "floats");
}

std::vector<int32_t> GgufFile::integers(std::string_view key) const {
  return read_array<int32_t, int64_t>(key, "integers");
}

std::vector<bool> GgufFile::flags(std::string_view key) const {
  return read_array<bool, bool>(key, "flags");
}

std::vector<Weight> GgufFile::weights() const {
  const int64_t alignment = metadata_.count("general.alignment", 32);
  if (!std::has_single_bit(static_cast<uint64_t>(alignment))) {
    fail(Fault::bad_input, "{}: general.alignment is {}; expected a power of two",
         metadata_.source(), alignment);
  }
  HeaderReader reader(*file_, tensor_table_);
  std::vector<TensorEntry> entries(tensor_count_);
  for (TensorEntry& entry : entries) entry = read_tensor_entry(reader, metadata_.source());

  std::vector<Extent> extents;
  for (TensorEntry& entry : entries) {
    entry.extent.begin += round_up(reader.position(), alignment);
    extents.push_back(entry.extent);
  }
  check_extents(*file_, std::move(extents));

  std::vector<Weight> weights;
  weights.reserve(entries.size());
  for (const auto& [encoding, shape, extent] : entries) {
    weights.push_back(mapped_weight(std::string(extent.name), encoding, shape,
                                    {file_->bytes().data() + extent.begin}, file_));
  }
  return weights;
}

bool is_gguf(const MappedFile& file) {
  return file.text().starts_with("GGUF");
}

std::vector<fs::path> gguf_parts(const fs::path& file) {
  constexpr size_t kSuffix = std::string_view("-00001-of-00002.gguf").size();
  const std::string name = file.string();
  if (name.size() < kSuffix) return {file};
  const std::string stem = name.substr(0, name.size() - kSuffix);
  const char* digits = name.data() + stem.size() + std::string_view("-00001-of-").size();
  int count = 0;
  std::from_chars(digits, digits + 5, count);
  std::vector<fs::path> parts;
  for (int part = 1; part <= count; ++part) {
    parts.emplace_back(fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count));
  }
  if (std::ranges::find(parts, file) == parts.end()) return {file};
  return parts;
}

std::vector<GgufFile> open_gguf_parts(const fs::path& file) {
  const std::vector<fs::path> paths = gguf_parts(file);
  require_parts(paths);
  std::vector<GgufFile> parts;
  int64_t tensors = 0;
  for (const fs::path& path : paths) {
    const GgufFile& part = parts.emplace_back(path);
    check_part(part.metadata(), std::ssize(parts) - 1, std::ssize(paths));
    tensors += part.tensor_count();
  }
  if (parts.size() == 1) return parts;
  const int expected = parts.front().metadata().index("split.tensors.count");
  if (tensors != expected) {
    fail(Fault::bad_input, "the parts of {} hold {} tensors, not {}; they may be of two models",
         paths.front().string(), tensors, expected);
  }
  return parts;
}

uint32_t gguf_type_id(Type type) {
  const auto* known = std::ranges::find(kTypes, type, &std::pair<uint32_t, Type>::second);
  if (known == kTypes.end()) fail(Fault::usage, "GGUF cannot hold weights with separate scales");
  return known->first;
}

}  // namespace quern
