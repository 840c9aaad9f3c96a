// pull, list and rm.
#include <fmt/format.h>

#include "base/system.h"
#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "models/registry.h"
#include "text/json_writer.h"

namespace quern::cli {

void execute(const PullCommand& command) {
  print_line(pull_model(command.name, download_bar(), check_family).string());
}

void execute(const ListCommand& command) {
  const std::vector<CachedModel> models = list_cached_models();
  if (models.empty()) note("no models are downloaded: `quern pull owner/name` fetches one");
  for (const CachedModel& model : models) {
    if (command.json) {
      print_line(JsonObject()
                     .add("name", model.name)
                     .add("bytes", model.bytes)
                     .add("path", model.path.string())
                     .text());
    } else {
      print_line(fmt::format("{:<56} {:>9}", model.name, format_bytes(model.bytes)));
    }
  }
}

void execute(const RemoveCommand& command) {
  const int64_t freed = remove_cached_model(command.name);
  note(fmt::format("removed {}, which frees {}", command.name, format_bytes(freed)));
}

}  // namespace quern::cli
