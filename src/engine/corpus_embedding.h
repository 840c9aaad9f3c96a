// Embeds a corpus of any size in bounded memory. While the device works on one block of rows, the
// next is read and tokenized, and the one before is handed over.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "base/progress.h"
#include "engine/embedder.h"
#include "text/corpus.h"

namespace quern {

struct CorpusJob {
  TaskPrompt prompt;
  Overflow overflow = Overflow::refuse;
  std::optional<int> dimensions;
  int threads = 1;  // that tokenize
};

struct CorpusTotals {
  int64_t rows = 0;
  int64_t tokens = 0;
  Tally full_rows;  // that reach the model's limit
};

/// Takes consecutive rows: their vectors, [rows, dimensions], and the line where each begins.
using VectorSink = std::function<void(std::span<const float>, std::span<const int64_t>)>;

/// `sink` is called in order, on another thread. `progress` is called on this one, between steps
/// and while waiting. The same corpus is always cut into the same steps.
CorpusTotals embed_corpus(Embedder& embedder, CorpusReader& corpus, const CorpusJob& job,
                          const VectorSink& sink, const Progress& progress);

}  // namespace quern
