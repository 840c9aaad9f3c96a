// Each folder of src/ includes only itself and the layers below its own.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

// From the bottom up. Folders in one row do not include each other.
const std::vector<std::vector<std::string>> kLayers = {
    {"base"},
    {"checkpoint", "text", "media"},
    {"graph"},
    {"backends/gpu"},
    {"models", "backends/reference", "backends/cpu", "backends/cuda", "backends/vulkan"},
    {"engine"},
    {"server"},
    {"cli", "capi"}};

struct Place {
  std::string folder;
  size_t layer = 0;
};

std::optional<Place> place_of(const fs::path& path) {
  for (size_t layer = 0; layer < kLayers.size(); ++layer) {
    for (const std::string& folder : kLayers[layer]) {
      if (path.string().starts_with(folder + "/")) return Place{folder, layer};
    }
  }
  return std::nullopt;
}

// The path within `sources` that a line of `file` includes; empty when it includes none.
fs::path included_by(const std::string& line, const fs::path& file, const fs::path& sources) {
  const size_t open = line.find_first_of("\"<");
  if (!line.starts_with("#") || line.find("include") > open || open == std::string::npos) return {};
  const std::string name = line.substr(open + 1, line.find_first_of("\">", open + 1) - open - 1);
  for (const fs::path& candidate : {file.parent_path() / name, fs::path(name)}) {
    if (fs::is_regular_file(sources / candidate)) return candidate.lexically_normal();
  }
  return {};
}

std::vector<std::string> violations(const fs::path& sources) {
  std::vector<std::string> found;
  for (const auto& entry : fs::recursive_directory_iterator(sources)) {
    if (entry.is_directory() || entry.path().filename() == "CMakeLists.txt") continue;
    const fs::path file = entry.path().lexically_relative(sources);
    const auto own = place_of(file);
    if (!own) {
      found.push_back(file.string() + " is in no layer");
      continue;
    }
    std::ifstream text(entry.path());
    for (std::string line; std::getline(text, line);) {
      const fs::path header = included_by(line, file, sources);
      if (header.empty()) continue;
      const auto other = place_of(header);
      if (!other || (other->folder != own->folder && other->layer >= own->layer)) {
        found.push_back(file.string() + " includes " + header.string());
      }
    }
  }
  return found;
}

TEST(Layout, FoldersIncludeOnlyThoseBelowThem) {
  EXPECT_THAT(violations("src"), ::testing::IsEmpty());
}

TEST(Layout, EachKindOfViolationIsFound) {
  const TemporaryFolder sources;
  sources.write("base/a.h", "#include <vector>\n#include \"graph/a.h\"\n");
  sources.write("text/a.h", "#include \"base/a.h\"\n#include <checkpoint/a.h>\n");
  sources.write("checkpoint/a.h", "#include \"../text/a.h\"\n");
  sources.write("graph/a.h", "#include \"text/a.h\"\n// #include \"models/a.h\"\n");
  sources.write("models/a.h", "#include \"backends/cpu/a.h\"\n");
  sources.write("backends/cpu/a.h", "#include \"backends/cpu/a.h\"\n#include \"graph/a.h\"\n");
  sources.write("backends/cuda/a.cu", "#include \"backends/cpu/a.h\"\n");
  sources.write("utilities/a.h", "");
  EXPECT_THAT(violations(sources.path()),
              ::testing::UnorderedElementsAre(
                  "base/a.h includes graph/a.h", "text/a.h includes checkpoint/a.h",
                  "checkpoint/a.h includes text/a.h", "models/a.h includes backends/cpu/a.h",
                  "backends/cuda/a.cu includes backends/cpu/a.h", "utilities/a.h is in no layer"));
}

}  // namespace
}  // namespace quern::testing
