#include "engine/embedder_benchmark.h"

#include <array>
#include <vector>

#include "base/stopwatch.h"
#include "engine/request.h"

namespace quern {

Measurement time_embedder(Embedder& embedder, const EmbeddingLoad& load, const Progress& progress) {
  std::vector<std::vector<TokenId>> texts;
  texts.reserve(load.texts);
  for (int text = 0; text < load.texts; ++text) {
    texts.push_back(random_tokens(load.tokens, embedder.network().vocabulary, text));
  }
  std::vector<Sequence> inputs(texts.size());
  std::vector<float> vectors(texts.size() * embedder.dimensions());
  const auto time = [&](int /*run*/) {
    const Stopwatch stopwatch;
    for (size_t text = 0; text < texts.size(); ++text) {
      inputs[text] = embedder.sequence_of(texts[text]);
    }
    embedder.embed(inputs, vectors);
    return static_cast<double>(load.texts) * load.tokens / stopwatch.seconds();
  };
  Measurement result{repeat_runs(load.runs, time, "timing", progress)};
  if (load.profile) {
    Encoder& encoder = embedder.encoder();
    const Batch& batch = encoder.pack(inputs);
    result.kernels =
        totals_of(std::array{encoder.load().profile(encoder.program().plan_for(batch), batch)});
  }
  return result;
}

}  // namespace quern
