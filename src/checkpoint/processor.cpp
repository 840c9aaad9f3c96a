#include "checkpoint/processor.h"

#include "checkpoint/container.h"

namespace quern {

Config read_processor(const std::filesystem::path& model, std::string_view name) {
  const std::filesystem::path folder = is_folder(model) ? model : model.parent_path();
  if (const auto joint = folder / "processor_config.json"; is_present(joint)) {
    const Config processors = Config::read(joint);
    if (processors.has_section(name)) return processors.section(name);
  }
  // Saved alone, each has a file of its own.
  const auto own = folder / (name == "video_processor" ? "video_preprocessor_config.json"
                                                       : "preprocessor_config.json");
  return is_present(own) ? Config::read(own) : Config::empty(own.string());
}

}  // namespace quern
