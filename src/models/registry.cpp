#include "models/registry.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "base/error.h"
#include "models/families.h"

namespace quern {

Network trace_network(const Checkpoint& checkpoint) {
  static const std::map<std::string, Network (*)(const Checkpoint&)> kFamilies = {
      {"gpt_oss", trace_gpt_oss},
      {"llama", trace_llama},
      {"qwen3", trace_qwen3},
  };
  const std::string type = checkpoint.config.text("model_type");
  const auto family = kFamilies.find(type);
  if (family == kFamilies.end()) {
    fail(Fault::unsupported, "{} is a '{}' model; quern runs {}", checkpoint.path.string(), type,
         fmt::join(std::views::keys(kFamilies), ", "));
  }
  return family->second(checkpoint);
}

}  // namespace quern
