#include "models/registry.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "base/error.h"
#include "models/families.h"

namespace quern {
namespace {

using Family = Network (*)(const Checkpoint&);

Family family_of(const Config& config) {
  static const std::map<std::string, Family> kFamilies = {
      {"gemma4", trace_gemma4},         {"gemma4_text", trace_gemma4},
      {"gemma4_unified", trace_gemma4}, {"gemma4_unified_text", trace_gemma4},
      {"gpt_oss", trace_gpt_oss},       {"llama", trace_llama},
      {"qwen3", trace_qwen3},
  };
  const std::string type = config.text("model_type");
  const auto family = kFamilies.find(type);
  if (family == kFamilies.end()) {
    fail(Fault::unsupported, "{} describes a '{}' model; quern runs {}", config.source(), type,
         fmt::join(std::views::keys(kFamilies), ", "));
  }
  return family->second;
}

}  // namespace

void check_family(const std::filesystem::path& config_file) {
  family_of(Config::read(config_file));
}

Network trace_network(const Checkpoint& checkpoint) {
  return family_of(checkpoint.config)(checkpoint);
}

}  // namespace quern
