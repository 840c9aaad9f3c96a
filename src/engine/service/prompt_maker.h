#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/model.h"
#include "engine/prompter.h"
#include "engine/service/media_cache.h"
#include "engine/service/requests.h"

namespace quern::hosting {

/// Makes the prompts of one language model's requests. Threads can share it.
class PromptMaker {
 public:
  struct Made {
    Prompt prompt;
    int dropped_messages = 0;
  };

  /// `name` stands for the model in messages. The other two must outlive the maker.
  PromptMaker(std::string name, const Prompter& prompter, const Model& model)
      : name_(std::move(name)), prompter_(prompter), model_(model) {}

  /// Fails unless it fits the context.
  Made make(const PromptSource& source, const GenerationRequest& request) const;
  /// Has no grammar. Fails on its length only if the media alone overflow the context, to spare
  /// decoding the rest.
  Prompt chat(const Chat& chat) const;
  /// A text without a template, and its media.
  Passage passage(std::string_view text, std::span<const ChatMedia> media) const;
  void require_chat() const;
  void require_sense(Medium medium) const;

 private:
  MediaItem read(const ChatMedia& media) const;
  std::vector<MediaItem> read_all(std::span<const ChatMedia> all) const;
  Prompt fitting(Prompt prompt) const;
  std::shared_ptr<const Grammar> grammar(const Conversation& conversation,
                                         const Prompt& prompt) const;
  bool fits(const Chat& candidate, int most_tokens) const;
  Chat latest_turns(const Chat& whole, std::optional<int> max_tokens) const;

  std::string name_;
  const Prompter& prompter_;
  const Model& model_;
  mutable MediaCache media_;
};

}  // namespace quern::hosting
