#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/placement.h"
#include "text/chat.h"
#include "text/reasoning_budget.h"
#include "text/tokenizer.h"

namespace quern {

/// The tokens to continue, and how to read what comes after them.
struct Prompt {
  std::vector<TokenId> tokens;
  std::vector<TokenId> stop_tokens;
  std::function<std::unique_ptr<ReplyParser>()> make_parser;  // one for each reply
  std::vector<TokenId> suppress_tokens;
  Placements media;
  std::shared_ptr<const Grammar> grammar;  // null when any reply will do
  const Tokenizer* tokenizer = nullptr;
  int added_tokens = 0;  // at the start, for which a raw text has no spelling: a BOS
  int drawn_tokens = 0;  // see Request
  std::optional<ReasoningBudget> reasoning_budget;
};

/// Pictures and video go before the text and sound after it, as Google advises for Gemma 4.
Message user_message(std::string_view text, std::span<const MediaItem> media);

/// Turns text into prompts with a checkpoint's vocabulary and template. It must outlive them.
/// Threads can share it.
class Prompter {
 public:
  /// Needs no weights. Fails if the checkpoint has no vocabulary.
  explicit Prompter(const std::filesystem::path& path);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const SamplingDefaults& advice() const { return assets_.sampling; }

  /// The text itself, with no template. Placeholders in it say where the media go. Without any,
  /// pictures and video go before it, and sound after it.
  Prompt raw(std::string_view text, std::span<const MediaItem> media = {}) const;
  /// The ids as they are.
  Prompt of_tokens(std::vector<TokenId> tokens) const;

  /// The template is first read here, so a model whose template is broken can still run raw.
  bool can_chat() const;
  void require_chat() const;
  /// `media` has an item for each attachment of the messages; those of one medium are in order.
  Prompt chat(const Conversation& conversation, std::span<const MediaItem> media = {}) const;
  /// The two halves of `chat`, of which the second may take long.
  Prompt chat_without_grammar(const Conversation& conversation,
                              std::span<const MediaItem> media) const;
  std::shared_ptr<const Grammar> grammar(const Conversation& conversation,
                                         const Prompt& prompt) const;
  /// The prompt as text, with one placeholder for each attachment.
  std::string render(const Conversation& conversation) const;

 private:
  const ChatFormat& format() const;

  std::filesystem::path path_;
  TextAssets assets_;
  std::unique_ptr<Tokenizer> tokenizer_;
  mutable std::mutex format_mutex_;
  mutable std::unique_ptr<ChatFormat> format_;
};

}  // namespace quern
