// Reshaping a conversation's messages into what a format can write.
#pragma once

#include <vector>

#include "text/chat.h"

namespace quern {

/// What a format takes as it is.
struct Abilities {
  bool system = true;           // otherwise its text goes to the user
  bool developer = false;       // as the first role; otherwise it is the system
  bool late_system = true;      // otherwise it is a user's message
  bool repeated_roles = true;   // otherwise neighbours with one role are joined
  bool text_with_calls = true;  // otherwise the text is a message of its own, before the calls
  bool several_calls = true;    // otherwise each has its own message, and its result follows
  bool user_names = false;      // otherwise a name goes before its message's text
};

/// `messages` must have passed `check_conversation`. Each call gets one result, in order, which is
/// empty if none was given. Only the calls of the last message get none.
std::vector<Message> with_calls_arranged(std::vector<Message> messages, const Abilities& abilities);

/// Puts "NAME: " before the text of each message whose name the format cannot write, and leaves it
/// nameless. An assistant's name is written only among others, since a model copies it.
std::vector<Message> with_names_arranged(std::vector<Message> messages, const Abilities& abilities);

/// Adds a system message after those that open the conversation.
void add_instruction(std::vector<Message>& messages, std::string text);

/// System messages at the start are always joined.
std::vector<Message> with_roles_arranged(std::vector<Message> messages, const Abilities& abilities);

/// For a template without tools: the system message declares them, and calls and results are text.
std::vector<Message> with_tools_in_words(std::vector<Message> messages,
                                         std::span<const Tool> tools);

bool is_instruction(const Message& message);

}  // namespace quern
