// Ways to change an opened checkpoint, for tests that break one feature of a model.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace quern::testing {

using Change = std::function<void(Checkpoint&)>;

inline Config with(Config config, std::span<const std::string> path, const Config::Value& value) {
  config.set(path[0],
             path.size() == 1 ? value : with(config.section(path[0]), path.subspan(1), value));
  return config;
}

/// Sets the key that `path` leads to through the config's sections.
inline Change set_within(const std::vector<std::string>& path, const Config::Value& value) {
  return [=](Checkpoint& checkpoint) { checkpoint.config = with(checkpoint.config, path, value); };
}

/// Changes the tensors whose names end in `suffix`, in every layer.
inline Change edit(const std::string& suffix, const std::function<void(Weight&)>& action) {
  return [=](Checkpoint& checkpoint) {
    for (auto& [name, weight] : checkpoint.tensors) {
      if (name.ends_with(suffix)) action(weight);
    }
  };
}

inline Change fill(const std::string& suffix, float value) {
  return edit(suffix, [=](Weight& weight) {
    weight =
        float_weight(weight.name, weight.rows, std::vector(weight.rows * weight.columns, value));
  });
}

}  // namespace quern::testing
