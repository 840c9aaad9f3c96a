// Networks that read a whole input and give one row for it: a vector, or a score.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/sentence_modules.h"
#include "graph/graph.h"
#include "models/towers.h"

namespace quern {

// What the coordinates mean to an encoder that reads them.
constexpr int kPositionAxis = 0;
constexpr int kSegmentAxis = 1;  // 1 in the second text of a pair

struct EncoderNetwork {
  std::string family;  // the config's model_type
  Graph graph;
  int layers = 0;
  int vocabulary = 0;
  int context = 0;    // the most tokens in an input, as the publisher states it
  int positions = 0;  // the most that the network can take at all
  bool reads_coordinates = false;
  bool reranker = false;  // takes a query and a document, and gives a score for the first row
  SentenceModules modules;
  Towers towers;                   // none, unless the caller adds what `trace_towers` gives
  std::vector<std::string> notes;  // what users should know, a line each
};

/// Whether a config is of a family that `trace_encoder` takes.
bool is_encoder(const Config& config);
/// Of an encoder.
bool is_reranker(const Config& config);

/// Checks every tensor against the config. Refuses other families by name.
EncoderNetwork trace_encoder(const Checkpoint& checkpoint);
EncoderNetwork trace_encoder(const Checkpoint& checkpoint, SentenceModules modules);

}  // namespace quern
