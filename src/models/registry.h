#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "graph/graph.h"
#include "models/towers.h"

namespace quern {

/// A language model: token ids in, f32 logits for the wanted rows out.
struct Network {
  std::string family;  // the config's model_type
  Graph graph;
  int layers = 0;
  int context = 0;  // the longest sequence that it was trained for
  Towers towers;    // none, unless the caller adds what `trace_towers` gives

  int vocabulary() const { return graph.values[graph.output].width; }
};

/// Whether a config is of a family that `trace_network` takes.
bool is_decoder(const Config& config);

/// Refuses a config.json of a family that quern does not run, before its weights are downloaded.
void check_family(const std::filesystem::path& config_file);

/// Checks every tensor against the config, reading no matrix. Refuses other families by name.
Network trace_network(const Checkpoint& checkpoint);

}  // namespace quern
