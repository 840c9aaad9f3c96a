#include "models/registry.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "models/encoders.h"
#include "models/families.h"

namespace quern {
namespace {

using Family = Network (*)(const Checkpoint&);

const std::map<std::string, Family>& families() {
  static const std::map<std::string, Family> kFamilies = {
      {"gemma4", trace_gemma4},         {"gemma4_text", trace_gemma4},
      {"gemma4_unified", trace_gemma4}, {"gemma4_unified_text", trace_gemma4},
      {"gpt_oss", trace_gpt_oss},       {"llama", trace_llama},
      {"qwen3", trace_qwen3},
  };
  return kFamilies;
}

Family family_of(const Config& config) {
  const std::string type = config.text("model_type");
  const auto family = families().find(type);
  if (family == families().end()) {
    fail(Fault::unsupported, "{} describes a {} model; quern runs {}", config.source(),
         printable(type), fmt::join(std::views::keys(families()), ", "));
  }
  return family->second;
}

}  // namespace

bool is_decoder(const Config& config) {
  return families().contains(config.text("model_type"));
}

void check_family(const std::filesystem::path& config_file) {
  if (const Config config = Config::read(config_file); !is_encoder(config)) family_of(config);
}

Network trace_network(const Checkpoint& checkpoint) {
  if (is_encoder(checkpoint.config)) {
    fail(Fault::unsupported, "{} is an encoder, which generates no text; use `quern {}`",
         checkpoint.path.string(), is_reranker(checkpoint.config) ? "rerank" : "embed");
  }
  return family_of(checkpoint.config)(checkpoint);
}

}  // namespace quern
