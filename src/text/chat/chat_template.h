// A checkpoint's Jinja template, and what it shows of itself when it is tried.
#pragma once

#include <optional>
#include <string>

#include "text/chat/dialect.h"
#include "text/chat/formats.h"
#include "text/chat/history.h"
#include "text/jinja/text.h"

namespace quern {

class ChatTemplate {
 public:
  ChatTemplate(const TextAssets& assets, Clock clock);

  /// It takes the messages as they are.
  jinja::Text expand(const Conversation& conversation, bool add_generation_prompt) const;

  // A broken template is reported when a chat needs it, so none of these fails.
  Abilities abilities(CallSyntax calls) const;
  CallSyntax call_syntax(bool has_gemma4_tokens) const;
  /// What it writes after an answer.
  jinja::Text end_of_turn() const;
  bool mentions(std::string_view text) const { return source_.find(text) != std::string::npos; }

 private:
  /// Empty if the template refuses the conversation.
  jinja::Text attempt(const Conversation& conversation) const;

  Clock clock_;
  std::string source_;
  std::string bos_token_;
  std::string eos_token_;
};

}  // namespace quern
