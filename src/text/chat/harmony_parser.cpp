// Harmony replies. A malformed header never fails a request, and what is not clearly meant for the
// user counts as reasoning.
#include <algorithm>
#include <optional>
#include <utility>

#include "text/chat/call_reader.h"
#include "text/chat/harmony.h"
#include "text/chat/spaces.h"
#include "text/chat/tools.h"
#include "text/chat/utf8_stream.h"

namespace quern {
namespace {

constexpr std::string_view kAssistant = "assistant";
constexpr std::string_view kRecipient = "to=";

/// Removes `word` and the white space around it from the front of `text`.
bool consume(std::string_view& text, std::string_view word) {
  text = trim_start(text);
  if (!text.starts_with(word)) return false;
  text = trim_start(text.substr(word.size()));
  return true;
}

/// What the model wrote between <|start|> and <|message|>.
struct Header {
  std::string author;                    // up to <|channel|>
  std::optional<std::string> channel;    // after the last <|channel|>
  std::optional<std::string> recipient;  // one that came before the last <|channel|>
  bool constrained = false;

  std::string& open_field() { return channel ? *channel : author; }

  /// The recipient, wherever it stands.
  std::optional<std::string> addressee() const {
    const std::string& field = channel ? *channel : author;
    const size_t at = field.find(kRecipient);
    if (at == std::string::npos) return recipient;
    const size_t start = at + kRecipient.size();
    return field.substr(start, field.find_first_of(kSpace, start) - start);
  }

  void begin_channel() {
    recipient = addressee();
    channel.emplace();
  }

  void begin_type() {
    constrained = true;
    if (addressee()) open_field() += ' ';  // the model may leave out the space that ends the name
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
  const bool unaddressed = by_assistant && !header.recipient;
  if (consume(rest, "final")) return {unaddressed, rest};
  // Commentary that is not a call is a preamble, which the user should see.
  if (consume(rest, "commentary")) return {unaddressed && !header.constrained, rest};
  if (consume(rest, "analysis")) return {false, rest};
  return {false, trim_start(rest.substr(std::min(rest.find_first_of(kSpace), rest.size())))};
}

class HarmonyParser final : public ReplyParser {
 public:
  HarmonyParser(const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                const Conversation& conversation, std::span<const TokenId> prompt)
      : tokenizer_(tokenizer),
        tokens_(tokens),
        reads_calls_(may_call(conversation)),
        calls_(conversation.tool_use.streamed) {
    // The prompt's last message is still open: replaying it leaves the parser where the model is.
    const auto start = std::find(prompt.rbegin(), prompt.rend(), tokens.start);
    if (start == prompt.rend()) return;
    for (auto token = start.base(); token != prompt.end(); ++token) push(*token);
  }

  ReplyDelta push(TokenId token) override {
    const bool was_reasoning = is_reasoning();
    if (token == tokens_.channel) {
      if (!in_header()) end_message(token);
      header_.begin_channel();
    } else if (token == tokens_.start || token == tokens_.end || token == tokens_.end_of_turn ||
               token == tokens_.call) {
      end_message(token);
    } else if (token == tokens_.message) {
      if (in_header()) begin_text();
    } else if (token == tokens_.constrain) {
      header_.begin_type();
    } else if (!tokenizer_.is_special(token)) {
      add_bytes(tokenizer_.bytes(token));
    }
    delta_.reasoning_token = was_reasoning || is_reasoning();
    delta_.awaits_results = token == tokens_.call && calls_.count() > 0;
    return flush();
  }

  ReplyDelta finish() override {
    end_message(std::nullopt);
    return flush();
  }

  bool is_reasoning() const override { return stream_ == &reasoning_; }

 private:
  /// The reasoning or the answer, each of which may be made of several messages.
  struct Stream {
    std::string pending;
    bool has_text = false;
    bool needs_gap = false;
  };

  bool in_header() const { return !stream_ && !calls_.is_open(); }

  /// The function that the header addresses, if any.
  std::string called_function() const {
    const std::string recipient = header_.addressee().value_or("");
    if (!reads_calls_ || !recipient.starts_with(kFunctions)) return {};
    Utf8Stream characters;
    const std::string name = characters.push(std::string_view(recipient).substr(kFunctions.size()));
    return name + characters.finish();
  }

  void add_bytes(std::string_view bytes) {
    if (!in_header()) return write(characters_.push(bytes));
    header_.open_field() += bytes;
  }

  void write(std::string_view text) {
    if (text.empty()) return;
    if (calls_.is_open()) return calls_.write(text, delta_);
    if (std::exchange(stream_->needs_gap, false)) stream_->pending += "\n\n";
    stream_->pending += text;
    stream_->has_text = true;
  }

  void select(bool for_user) {
    stream_ = for_user ? &answer_ : &reasoning_;
    stream_->needs_gap = stream_->has_text;
  }

  void begin_text() {
    if (std::string name = called_function(); !name.empty()) {
      return calls_.open(arguments_reader(std::move(name)));
    }
    const auto [for_user, rest] = read(header_);
    select(for_user && rest.find(kRecipient) == std::string_view::npos);
  }

  /// The model left out <|message|>, so its text is the rest of the header. Without a channel,
  /// only ending the turn shows that it was the answer.
  void recover_text(std::optional<TokenId> ending) {
    const auto [for_user, rest] = read(header_);
    if (ending && !called_function().empty()) {
      delta_.malformed_call = characters_.push(rest);
      *delta_.malformed_call += characters_.finish();
      return;
    }
    const bool is_answer = header_.channel ? ending != tokens_.call : ending == tokens_.end_of_turn;
    select(for_user && is_answer && !rest.starts_with(kRecipient));
    write(characters_.push(rest));
  }

  /// With no `ending`, the reply was cut off.
  void end_message(std::optional<TokenId> ending) {
    if (in_header()) recover_text(ending);
    write(characters_.finish());
    calls_.close(delta_, !ending);
    stream_ = nullptr;
    header_ = {};
  }

  ReplyDelta flush() {
    delta_.reasoning = std::exchange(reasoning_.pending, {});
    delta_.answer = std::exchange(answer_.pending, {});
    return std::exchange(delta_, {});
  }

  const Tokenizer& tokenizer_;
  HarmonyTokens tokens_;
  bool reads_calls_;
  CallStream calls_;
  ReplyDelta delta_;
  Header header_;
  Utf8Stream characters_;
  Stream reasoning_;
  Stream answer_;
  Stream* stream_ = nullptr;  // where the current message goes; null in a header or a call
};

}  // namespace

std::unique_ptr<ReplyParser> harmony_parser(const Tokenizer& tokenizer, const HarmonyTokens& tokens,
                                            const Conversation& conversation,
                                            std::span<const TokenId> prompt) {
  return std::make_unique<HarmonyParser>(tokenizer, tokens, conversation, prompt);
}

}  // namespace quern
