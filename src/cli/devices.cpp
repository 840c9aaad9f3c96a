#include "engine/devices.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "base/system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

void print_json(const FoundDevice& device) {
  print_line(
      JsonObject()
          .add("device", device.name)
          .add("device_description", unless_empty(device.description))
          .add("driver", unless_empty(device.driver))
          .add("free_bytes", device.usable ? std::optional(device.free_memory) : std::nullopt)
          .add("usable", device.usable)
          .add("chosen", device.chosen)
          .add("reason", unless_empty(device.reason))
          .text());
}

void print_text(const FoundDevice& device) {
  std::string name = device.name;
  const auto print_row = [&](const std::string& text) {
    if (!text.empty()) print_line(fmt::format("{:<10}{}", std::exchange(name, ""), text));
  };
  print_row(device.usable ? fmt::format("{}, with {} free", device.description,
                                        format_bytes(device.free_memory))
                          : device.description);
  if (!device.driver.empty()) print_row("driver: " + device.driver);
  if (device.chosen) return print_row("chosen by --device auto");
  print_row((device.usable ? "passed over: " : "not usable: ") + device.reason);
}

}  // namespace

void execute(const DevicesCommand& command) {
  for (const FoundDevice& device : find_devices()) (command.json ? print_json : print_text)(device);
}

}  // namespace quern::cli
