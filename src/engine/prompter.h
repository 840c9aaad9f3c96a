#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/placement.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace quern {

/// The tokens to continue, and how to read what comes after them.
struct Prompt {
  std::vector<TokenId> tokens;
  std::vector<TokenId> stop_tokens;
  std::unique_ptr<ReplyParser> parser;
  std::vector<TokenId> suppress_tokens;
  Placements media;
};

/// Pictures and video go before the text and sound after it, as Google advises for Gemma 4.
Message user_message(std::string_view text, std::span<const MediaItem> media);

/// Turns text into prompts with a checkpoint's vocabulary and template. It must outlive them.
class Prompter {
 public:
  /// Needs no weights. Fails if the checkpoint has no vocabulary.
  explicit Prompter(const std::filesystem::path& path);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const SamplingDefaults& advice() const { return assets_.sampling; }

  /// The text itself, with no template. Placeholders in it say where the media go. Without any,
  /// pictures and video go before it, and sound after it.
  Prompt raw(std::string_view text, std::span<const MediaItem> media = {}) const;
  /// The template is first read here, so a model whose template is broken can still run raw.
  bool can_chat();
  void require_chat();
  /// `media` has an item for each attachment of the messages; those of one medium are in order.
  Prompt chat(const Conversation& conversation, std::span<const MediaItem> media = {});

 private:
  std::filesystem::path path_;
  TextAssets assets_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<ChatFormat> format_;
};

}  // namespace quern
