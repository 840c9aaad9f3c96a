// Hosts models for front doors that have many threads. The engine's own objects have one each.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/service/job.h"
#include "engine/service/options.h"
#include "engine/service/refusal.h"
#include "engine/service/requests.h"
#include "engine/service/status.h"

namespace quern {

namespace hosting {
class Roster;
}

/// Any thread may call any function. A model is named by its name or an alias; an empty name means
/// the first model that can do what is asked.
///
/// The functions that give a Job prepare it on the caller's thread, which may take long: they
/// decode media, render, tokenize and compile schemas. Whatever is wrong with a request is thrown
/// there, as a Refusal, a BadPart, a ContextOverflow or a plain Error. Of the last,
/// Fault::out_of_memory may pass, Fault::internal and Fault::device are ours, and the rest are the
/// request's.
class Service {
 public:
  /// Returns at once, and loads the models in order. Fails only on options that cannot be right.
  Service(std::vector<ModelSource> models, ServiceOptions options);
  /// Cancels what is left, and waits for the last callbacks.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  // None of these five waits for inference.
  Health health() const;
  std::vector<ModelStatus> models() const;
  /// Of a model in any state.
  ModelStatus model(std::string_view name) const;
  /// Of the one that `generate` would take.
  ModelStatus model_for(const GenerationRequest& request) const;
  MemoryStatus memory() const;

  /// Until every model is ready or has failed.
  void wait_until_loaded() const;

  /// It lasts as long as the service.
  const Tokenizer& tokenizer(std::string_view model) const;
  /// Special tokens are spelled out, and broken characters become U+FFFD.
  std::string detokenize(std::string_view model, std::span<const TokenId> tokens) const;
  /// The prompt as text, with one placeholder for each attachment.
  std::string render(std::string_view model, const Conversation& conversation) const;
  /// The tokens of the prompt, those of its media included. Only the media must fit the context.
  int64_t count_tokens(std::string_view model, const Chat& chat) const;
  /// The tokens of a text that has no template, and of its media, as `Prompter::raw` places them.
  Passage passage(std::string_view model, std::string_view text,
                  std::span<const ChatMedia> media) const;

  GenerationJob generate(const GenerationRequest& request);
  TranscriptionJob transcribe(const TranscriptionRequest& request);
  EmbeddingJob embed(const EmbeddingRequest& request);
  RerankJob rerank(const RerankRequest& request);
  PaintingJob paint(const PaintingRequest& request);

  /// Refuses new work from now on. What was accepted goes on.
  void drain();
  /// Says whether the last callback of every accepted job has returned within `patience`.
  bool wait_until_idle(std::chrono::milliseconds patience) const;

 private:
  std::unique_ptr<hosting::Roster> roster_;
  std::atomic<bool> draining_ = false;
};

}  // namespace quern
