// Harmony replies. A malformed header never fails a request, and what is not clearly meant for the
// user counts as reasoning.
#include <algorithm>
#include <optional>
#include <utility>

#include "text/chat/harmony.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kAssistant = "assistant";
constexpr std::string_view kRecipient = "to=";

std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpace), text.size()));
}

/// Removes `word` and the white space around it from the front of `text`.
bool consume(std::string_view& text, std::string_view word) {
  text = trim_start(text);
  if (!text.starts_with(word)) return false;
  text = trim_start(text.substr(word.size()));
  return true;
}

/// What the model wrote between <|start|> and <|message|>.
struct Header {
  std::string author;                  // up to <|channel|>
  std::optional<std::string> channel;  // after the last <|channel|>
  bool addressed = false;              // a recipient came before the last <|channel|>
  bool constrained = false;

  std::string& open_field() { return channel ? *channel : author; }

  void begin_channel() {
    addressed |= open_field().find(kRecipient) != std::string::npos;
    channel.emplace();
  }
};

struct Reading {
  bool for_user;
  std::string_view rest;  // what follows the author and the channel's name
};

Reading read(const Header& header) {
  std::string_view author = header.author;
  if (kAssistant.starts_with(author)) author = {};  // it may have been cut off inside the word
  const bool by_assistant = consume(author, kAssistant) || author.empty();
  if (!header.channel) return {by_assistant && !header.constrained, author};
  std::string_view rest = *header.channel;
  const bool unaddressed = by_assistant && !header.addressed;
  if (consume(rest, "final")) return {unaddressed, rest};
  // Commentary that is not a call is a preamble, which the user should see.
  if (consume(rest, "commentary")) return {unaddressed && !header.constrained, rest};
  if (consume(rest, "analysis")) return {false, rest};
  return {false, trim_start(rest.substr(std::min(rest.find_first_of(kSpace), rest.size())))};
}

class HarmonyParser final : public ReplyParser {
 public:
  HarmonyParser(const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                std::span<const TokenId> prompt)
      : tokenizer_(tokenizer), tokens_(tokens) {
    // The prompt's last message is still open: replaying it leaves the parser where the model is.
    const auto start = std::find(prompt.rbegin(), prompt.rend(), tokens.start);
    if (start == prompt.rend()) return;
    for (auto token = start.base(); token != prompt.end(); ++token) push(*token);
  }

  ReplyDelta push(TokenId token) override {
    if (token == tokens_.channel) {
      if (stream_) end_message(token);
      header_.begin_channel();
    } else if (token == tokens_.start || token == tokens_.end || token == tokens_.end_of_turn ||
               token == tokens_.call) {
      end_message(token);
    } else if (token == tokens_.message) {
      if (!stream_) begin_text();
    } else if (token == tokens_.constrain) {
      header_.constrained = true;
    } else if (!tokenizer_.is_special(token)) {
      add_bytes(tokenizer_.bytes(token));
    }
    return flush();
  }

  ReplyDelta finish() override {
    end_message(tokens_.end);
    return flush();
  }

 private:
  /// The reasoning or the answer, each of which may be made of several messages.
  struct Stream {
    std::string pending;
    bool has_text = false;
    bool needs_gap = false;
  };

  void add_bytes(std::string_view bytes) {
    if (stream_) return write(characters_.push(bytes));
    header_.open_field() += bytes;
  }

  void write(std::string_view text) {
    if (text.empty()) return;
    if (std::exchange(stream_->needs_gap, false)) stream_->pending += "\n\n";
    stream_->pending += text;
    stream_->has_text = true;
  }

  void select(bool for_user) {
    stream_ = for_user ? &answer_ : &reasoning_;
    stream_->needs_gap = stream_->has_text;
  }

  void begin_text() {
    const auto [for_user, rest] = read(header_);
    select(for_user && rest.find(kRecipient) == std::string_view::npos);
  }

  /// The model left out <|message|>, so its text is the rest of the header. Without a channel,
  /// only ending the turn shows that it was the answer.
  void recover_text(TokenId ending) {
    const auto [for_user, rest] = read(header_);
    const bool is_answer = header_.channel ? ending != tokens_.call : ending == tokens_.end_of_turn;
    select(for_user && is_answer && !rest.starts_with(kRecipient));
    write(characters_.push(rest));
  }

  void end_message(TokenId ending) {
    if (!stream_) recover_text(ending);
    write(characters_.finish());
    stream_ = nullptr;
    header_ = {};
  }

  ReplyDelta flush() {
    return {std::exchange(reasoning_.pending, {}), std::exchange(answer_.pending, {})};
  }

  const Tokenizer& tokenizer_;
  HarmonyTokens tokens_;
  Header header_;
  Utf8Stream characters_;
  Stream reasoning_;
  Stream answer_;
  Stream* stream_ = nullptr;  // where the current message goes; null while in its header
};

}  // namespace

std::unique_ptr<ReplyParser> harmony_parser(const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                                            std::span<const TokenId> prompt) {
  return std::make_unique<HarmonyParser>(tokenizer, tokens, prompt);
}

}  // namespace quern
