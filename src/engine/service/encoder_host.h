#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/embedder.h"
#include "engine/service/host.h"
#include "engine/service/requests.h"

namespace quern::hosting {

/// Serves an embedding model or a reranker. A step takes an input from each job in turn until it is
/// full, so small jobs share steps, and none waits for the end of a large one.
class EncoderHost final : public Host {
 public:
  EncoderHost(const Setting& setting, const Checkpoint& checkpoint);

  Appetite appetite(int64_t room) override;
  void plan(int64_t memory) override;
  void describe(ModelStatus& status) const override;
  void load(const Progress& progress) override;
  const Backend& backend() const override { return embedder_ ? embedder_->backend() : *backend_; }
  const Tokenizer& tokenizer() const override { return embedder_->tokenizer(); }

  EmbeddingJob embed(const EmbeddingRequest& request) const;
  RerankJob rerank(const RerankRequest& request) const;

 private:
  class Inputs;
  class EmbeddingTask;
  class RerankTask;
  /// Where the row of one of a step's sequences belongs.
  struct Claim {
    Inputs* inputs = nullptr;
    size_t index = 0;
  };

  void accept(Task& task) override;
  void forget(Task& task) override;
  void work() override;
  void fill_step();
  bool see_next(Inputs& inputs);

  std::filesystem::path path_;
  EncoderNetwork network_;            // until it is planned
  std::unique_ptr<Backend> backend_;  // likewise
  EmbedderOptions plan_options_;
  std::optional<Embedder> embedder_;

  std::deque<Inputs*> waiting_;  // those that steps have not taken in full
  std::vector<Sequence> step_;
  std::vector<Claim> claims_;
  std::vector<float> rows_;
};

}  // namespace quern::hosting
