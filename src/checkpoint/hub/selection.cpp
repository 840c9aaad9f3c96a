#include "checkpoint/hub/selection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "base/error.h"
#include "checkpoint/mmproj_names.h"

namespace quern::hub {
namespace {

constexpr std::array kCompanions = {kConfig,
                                    kTokenizer,
                                    kTokenizerConfig,
                                    "generation_config.json",
                                    "special_tokens_map.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "processor_config.json",
                                    "preprocessor_config.json",
                                    "video_preprocessor_config.json",
                                    "modules.json",
                                    "sentence_bert_config.json",
                                    "config_sentence_transformers.json"};

// The usual balance of size and quality first, then the nearest to it.
constexpr std::array kDefaultOrder = {"Q4_K_M", "MXFP4",  "Q4_K_S", "Q4_0", "IQ4_XS",
                                      "Q5_K_M", "Q5_K_S", "Q6_K",   "Q8_0", "BF16",
                                      "F16",    "FP16",   "F32"};

// In these patterns '#' stands for a digit.
constexpr std::array<std::string_view, 8> kQuantizationStarts = {"Q#",  "IQ#", "TQ#",  "MXFP#",
                                                                 "F16", "F32", "FP16", "BF16"};
constexpr std::string_view kSplitSuffix = "-#####-of-#####";

bool starts_like(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(text.substr(0, pattern.size()), pattern, [](unsigned char c, char p) {
    return p == '#' ? std::isdigit(c) != 0 : c == static_cast<unsigned char>(p);
  });
}

std::string upper(std::string text) {
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return text;
}

std::string file_name(const std::string& path) {
  return std::filesystem::path(path).filename();
}

bool is_name_part(std::string_view part) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  // The cache spells the slash as "--".
  return !part.empty() && part.size() <= 96 && part.front() != '.' && part.front() != '-' &&
         part.back() != '-' && part.find("--") == std::string::npos &&
         std::ranges::all_of(part, allowed);
}

// The last word of a file name that spells a quantization.
std::string quantization_in(const std::string& stem) {
  const std::string name = upper(file_name(stem));
  for (size_t at = name.size(); at-- > 0;) {
    if (at > 0 && std::isalnum(static_cast<unsigned char>(name[at - 1])) != 0) continue;
    const std::string word = name.substr(at, name.find_first_of("-.", at) - at);
    for (const std::string_view start : kQuantizationStarts) {
      if (starts_like(word, start)) return word;
    }
  }
  return {};
}

std::optional<GgufVariant> variant_of(const std::string& file) {
  constexpr std::string_view kExtension = ".gguf";
  // A projector or an importance matrix is not a model.
  const std::string name = upper(file_name(file));
  if (!file.ends_with(kExtension) || is_mmproj_name(file) || name.starts_with("IMATRIX")) {
    return std::nullopt;
  }
  GgufVariant variant{.stem = file.substr(0, file.size() - kExtension.size())};
  const size_t suffix = variant.stem.size() - std::min(variant.stem.size(), kSplitSuffix.size());
  if (starts_like(std::string_view(variant.stem).substr(suffix), kSplitSuffix)) {
    const int count = std::stoi(variant.stem.substr(variant.stem.size() - 5));
    variant.stem.resize(suffix);
    for (int part = 1; part <= count; ++part) {
      variant.parts.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", variant.stem, part, count));
    }
  }
  if (variant.parts.empty()) variant.parts = {file};
  variant.quantization = quantization_in(variant.stem);
  return variant;
}

bool answers_to(const GgufVariant& variant, const std::string& wanted) {
  if (wanted.empty()) return false;
  const std::string stem = upper(variant.stem);
  const std::string first = upper(variant.parts.front());
  return wanted == variant.quantization || wanted == stem || wanted == file_name(stem) ||
         wanted == first || wanted == file_name(first) || stem.ends_with("-" + wanted);
}

std::string default_quantization(const std::vector<GgufVariant>& variants) {
  for (const char* preferred : kDefaultOrder) {
    if (std::ranges::count(variants, preferred, &GgufVariant::quantization) > 0) return preferred;
  }
  return {};
}

// sentence-transformers keeps each module in a folder such as "2_Dense".
bool is_module_file(const std::string& file, std::string_view name) {
  return starts_like(file, "#_") && file.substr(file.find('/') + 1) == name;
}

bool is_top_safetensors(const std::string& file) {
  return file.ends_with(".safetensors") && file.find('/') == std::string::npos;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string_view repository = text.substr(0, colon);
  const size_t slash = repository.find('/');
  if (slash == std::string::npos || !is_name_part(repository.substr(0, slash)) ||
      !is_name_part(repository.substr(slash + 1)) || text.ends_with(':')) {
    return std::nullopt;
  }
  return ModelName{std::string(repository),
                   colon == std::string::npos ? "" : std::string(text.substr(colon + 1))};
}

std::vector<GgufVariant> gguf_variants(const FileNames& files) {
  // Where a model is offered both split and whole, the whole file sorts last and wins.
  std::map<std::string, GgufVariant> by_stem;
  for (const std::string& file : files) {
    if (const auto variant = variant_of(file)) by_stem[variant->stem] = *variant;
  }
  std::map<std::string, int> uses;
  for (const auto& [stem, variant] : by_stem) ++uses[variant.quantization];
  std::vector<GgufVariant> variants;
  for (auto& [stem, variant] : by_stem) {
    const bool distinct = !variant.quantization.empty() && uses[variant.quantization] == 1;
    variant.name = distinct ? variant.quantization : stem;
    variants.push_back(std::move(variant));
  }
  return variants;
}

std::optional<GgufVariant> find_variant(const std::string& wanted, const FileNames& files) {
  std::vector<GgufVariant> variants = gguf_variants(files);
  if (!wanted.empty() || variants.size() > 1) {
    const std::string key = wanted.empty() ? default_quantization(variants) : upper(wanted);
    std::erase_if(variants, [&](const auto& variant) { return !answers_to(variant, key); });
    for (const GgufVariant& variant : variants) {
      if (upper(variant.name) == key) return variant;
    }
  }
  return variants.size() == 1 ? std::optional(variants.front()) : std::nullopt;
}

GgufVariant choose_variant(const ModelName& name, const FileNames& files) {
  if (const auto variant = find_variant(name.variant, files)) return *variant;
  std::vector<std::string> choices;
  for (const GgufVariant& variant : gguf_variants(files)) choices.push_back(variant.name);
  if (choices.empty()) {
    fail(Fault::bad_input, "{} has no GGUF files; leave out \":{}\"", name.repository,
         name.variant);
  }
  fail(Fault::bad_input, "{0} has no single {1} variant; write {0}:VARIANT with one of {2}",
       name.repository, name.variant.empty() ? "default" : name.variant, fmt::join(choices, ", "));
}

FileNames mmproj_files(const GgufVariant& variant, const FileNames& files) {
  const std::filesystem::path model = variant.parts.front();
  for (const auto& folder : {model.parent_path(), model.parent_path().parent_path()}) {
    for (const auto& file : rank_mmprojs(model, {files.begin(), files.end()})) {
      if (file.parent_path() == folder) return {file};
    }
  }
  return {};
}

bool means_gguf(const ModelName& name, const FileNames& files) {
  if (!name.variant.empty()) return true;
  if (files.contains(kConfig) && std::ranges::any_of(files, is_top_safetensors)) return false;
  return !gguf_variants(files).empty();
}

FileNames companion_files(const FileNames& files) {
  FileNames companions;
  for (const char* file : kCompanions) {
    if (files.contains(file)) companions.insert(file);
  }
  for (const std::string_view stem : kWeightStems) {
    if (files.contains(index_name(stem))) companions.insert(index_name(stem));
  }
  for (const std::string& file : files) {
    if (is_module_file(file, kConfig) || is_module_file(file, "model.safetensors")) {
      companions.insert(file);
    }
  }
  return companions;
}

FileNames safetensors_files(const FileNames& files, const std::filesystem::path& folder,
                            std::string_view stem) {
  const std::string single = fmt::format("{}.safetensors", stem);
  const std::string index = index_name(stem);
  FileNames weights = files.contains(index) ? read_shard_names(folder / index) : FileNames();
  // Converted repositories often keep the index of the shards that they were made from.
  const bool index_holds = !weights.empty() && std::ranges::includes(files, weights);
  if (!index_holds && files.contains(single)) return {single};
  if (weights.empty()) {
    std::ranges::copy_if(files, std::inserter(weights, weights.end()), is_top_safetensors);
  }
  return weights;
}

}  // namespace quern::hub
