#include "checkpoint/mmproj_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <string>
#include <utility>

namespace quern {
namespace {

namespace fs = std::filesystem;

// Towers are trained in BF16, and F32 holds no more than that.
constexpr std::array kTypeOrder{"bf16", "f16", "f32", "q8_0"};

std::string lower_stem(const fs::path& file) {
  std::string stem = file.stem();
  for (char& c : stem) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return stem;
}

std::set<std::string> words_of(const fs::path& file) {
  const std::string stem = lower_stem(file);
  std::set<std::string> words;
  for (size_t start = 0; start < stem.size();) {
    const size_t end = std::min(stem.find_first_of("-.", start), stem.size());
    words.insert(stem.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

}  // namespace

bool is_mmproj_name(const fs::path& file) {
  return file.extension() == ".gguf" && lower_stem(file).find("mmproj") != std::string::npos;
}

std::vector<fs::path> rank_mmprojs(const fs::path& model, std::vector<fs::path> files) {
  std::erase_if(files, [](const fs::path& file) { return !is_mmproj_name(file); });
  const std::set<std::string> wanted = words_of(model);
  std::ranges::stable_sort(files, {}, [&](const fs::path& file) {
    const std::set<std::string> words = words_of(file);
    const auto has = [&](const std::string& word) { return words.contains(word); };
    return std::pair(-std::ranges::count_if(wanted, has), std::ranges::find_if(kTypeOrder, has));
  });
  return files;
}

}  // namespace quern
