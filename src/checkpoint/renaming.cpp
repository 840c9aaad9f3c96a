#include "checkpoint/renaming.h"

namespace quern {
namespace {

std::string replace_start(const Renaming::Rules& rules, std::string_view name) {
  for (const auto& [from, to] : rules) {
    if (name.starts_with(from)) return std::string(to).append(name.substr(from.size()));
  }
  return std::string(name);
}

}  // namespace

std::string Renaming::apply(std::string_view name) const {
  if (!name.starts_with(layer_prefix)) return replace_start(model, name);
  name.remove_prefix(layer_prefix.size());
  const std::string_view number = name.substr(0, name.find('.') + 1);
  return "model.layers." + std::string(number) + replace_start(layer, name.substr(number.size()));
}

}  // namespace quern
