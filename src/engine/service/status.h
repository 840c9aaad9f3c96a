// What a service tells of itself, for health checks, metrics and people.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "graph/backend.h"

namespace quern {

enum class Health : uint8_t {
  loading,  // the models that are ready serve meanwhile
  serving,
  draining,
  failed,  // every model has
};

enum class ModelState : uint8_t { loading, ready, failed };

std::string_view to_string(Health health);
std::string_view to_string(ModelState state);

struct Abilities {
  bool tokenizes = false;
  bool generates = false;  // continues a text or ids
  bool chats = false;      // has a chat format too
  bool sees = false;       // pictures and video
  bool hears = false;      // recordings, in a chat or to transcribe
  bool embeds = false;
  bool reranks = false;  // a model that embeds does so by cosines
  bool paints = false;
};

struct Histogram {
  /// In seconds.
  static constexpr std::array kBounds{0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015,
                                      0.025, 0.05,  0.1,   0.25,  0.5,    1.0,  2.5,
                                      5.0,   10.0,  30.0,  60.0,  120.0,  300.0};

  /// [i]: the times up to bound i and above the one before it. The last has those above all.
  std::array<int64_t, kBounds.size() + 1> counts{};
  int64_t count = 0;
  double sum = 0;

  void add(double seconds);
};

struct ModelStatistics {
  // Totals since the start.
  int64_t jobs = 0;  // that were started
  int64_t cancellations = 0;
  int64_t failures = 0;
  int64_t prompt_tokens = 0;  // the cached included
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t pictures = 0;
  int64_t preemptions = 0;  // of a reply, for want of pages
  double device_seconds = 0;

  int running = 0;  // jobs
  int queued = 0;
  int64_t pages = 0;         // of the cache
  int64_t pages_in_use = 0;  // by replies in progress
  int64_t pages_cached = 0;  // kept for later prompts, until the room is needed

  // All but `per_token` count from a job's start.
  Histogram queue_wait;
  Histogram first_token;
  Histogram per_token;
  Histogram whole_job;
};

struct ModelStatus {
  std::string name;
  std::vector<std::string> aliases;
  ModelState state = ModelState::loading;
  double progress = 0;  // of loading, from 0 to 1
  std::string error;    // why it failed
  Fault fault = Fault::internal;

  // These are known once it is planned, which comes before any model is loaded.
  std::string family;
  std::string device;  // "cuda (NVIDIA H100 80GB HBM3)"
  Abilities abilities;
  int context = 0;     // the most tokens in a sequence or an input
  int dimensions = 0;  // of its vectors
  int vocabulary = 0;  // the width of its logits
  Footprint footprint;
  std::vector<std::string> notes;  // what users should know, a line each

  ModelStatistics statistics;
};

/// Bytes of the device's memory.
struct MemoryStatus {
  int64_t budget = 0;
  int64_t planned = 0;  // by the models that have not failed to load
};

}  // namespace quern
