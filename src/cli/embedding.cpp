#include "cli/embedding.h"

#include <utility>

#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/media_inputs.h"
#include "engine/devices.h"

namespace quern::cli {

std::unique_ptr<Embedder> plan_embedder(const Checkpoint& checkpoint,
                                        const ModelArguments& arguments, const Senses& senses,
                                        std::optional<int64_t> total_tokens) {
  const Workload& workload = arguments.workload;
  EncoderNetwork network = trace_encoder(checkpoint);
  network.towers = towers_for(checkpoint, senses, arguments);
  auto embedder = std::make_unique<Embedder>(
      std::move(network), checkpoint.path, open_backend(arguments.device, arguments.backend, note),
      EmbedderOptions{.context = workload.context,
                      .total = total_tokens,
                      .memory = workload.memory,
                      .deterministic = arguments.backend.batch_invariant});
  for (const std::string& line : embedder->network().notes) note(line);
  return embedder;
}

std::unique_ptr<Embedder> plan_embedder(const ModelArguments& arguments, const Senses& senses) {
  return plan_embedder(open_checkpoint(locate(arguments, Need::checkpoint), arguments.files),
                       arguments, senses);
}

}  // namespace quern::cli
