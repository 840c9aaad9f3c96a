#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/pipeline.h"
#include "engine/service/status.h"
#include "graph/backend.h"

namespace quern {

/// A model of any kind, which its files tell.
struct ModelSource {
  std::string name;
  std::filesystem::path path;
  std::vector<std::string> aliases;  // one that ends in '*' stands for every name that starts so
  OpenOptions files;
  /// Otherwise the largest that fits, up to the model's own. A model that embeds or reranks takes
  /// it only as a cap.
  std::optional<int> context;
  std::optional<int> image_tokens;  // the budget of a picture or a frame
  bool embeds_media = false;  // an embedding model gets its towers, which load at their first use
  // For a model that makes pictures.
  PipelineOptions pipeline;  // its `quantize` comes from `files`
  std::optional<int> tile;   // the side of the VAE's tiles, in pixels; otherwise as needed
};

struct ServiceOptions {
  std::string device = "auto";
  BackendOptions backend;
  std::optional<int64_t> memory;  // bytes for all the models; otherwise what the device has
  bool deterministic = false;     // a result does not depend on other requests, past or present
  bool reuse_cache = true;        // a prompt may start from what an earlier one left in the cache
  int streams = 64;               // replies that each model writes at once
  int queue = 256;                // each model holds at most `streams + queue` jobs
  int audio_seconds = 1800;       // the longest recording to transcribe
  int backlog = 1024;             // updates that wait for one listener, beyond which text is merged

  /// Hears of each model once it is ready or has failed, on one of the service's threads. It must
  /// not throw.
  std::function<void(const ModelStatus&)> on_loaded;
  /// If set, it opens each model's backend, in place of `device` and `backend`.
  std::function<std::unique_ptr<Backend>(const ModelSource&)> open_backend;
};

}  // namespace quern
