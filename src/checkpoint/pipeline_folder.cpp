#include "checkpoint/pipeline_folder.h"

#include "base/error.h"
#include "checkpoint/config.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"

namespace quern {

namespace fs = std::filesystem;

bool is_pipeline_folder(const fs::path& path) {
  return is_present(path / kPipelineIndex);
}

fs::path within_pipeline(const fs::path& path, std::string_view part) {
  if (!is_pipeline_folder(path)) return path;
  if (!is_folder(path / part)) {
    fail(Fault::io, "{} has no folder {}; download the rest of the model", path.string(), part);
  }
  return path / part;
}

void check_pipeline_index(const fs::path& folder) {
  const Config index = Config::read(folder / kPipelineIndex);
  const std::string name = index.text("_class_name");
  for (const std::string_view task : {"", "Img2Img", "Inpaint"}) {
    if (name == fmt::format("ZImage{}Pipeline", task)) return;
  }
  fail(Fault::unsupported, "{}: pipeline {} is not supported; expected ZImagePipeline",
       index.source(), printable(name));
}

}  // namespace quern
