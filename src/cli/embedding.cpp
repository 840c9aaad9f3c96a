#include "cli/embedding.h"

#include "cli/console.h"
#include "engine/devices.h"

namespace quern::cli {

std::unique_ptr<Embedder> plan_embedder(const std::filesystem::path& path,
                                        const ModelArguments& arguments,
                                        std::optional<int64_t> total_tokens) {
  const Workload& workload = arguments.workload;
  auto embedder =
      std::make_unique<Embedder>(path, open_backend(arguments.device, arguments.backend),
                                 EmbedderOptions{.context = workload.context,
                                                 .total = total_tokens,
                                                 .memory = workload.memory,
                                                 .deterministic = workload.deterministic,
                                                 .files = arguments.files});
  for (const std::string& line : embedder->network().notes) note(line);
  return embedder;
}

}  // namespace quern::cli
