#include "text/chat/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "text/chat/dialect.h"
#include "text/chat/tools.h"
#include "text/jinja/printing.h"

namespace quern {
namespace {

void append_text(Message& message, std::string_view gap, const Message& more) {
  if (!message.content.empty() && !more.content.empty()) message.content += gap;
  for (const auto& [medium, offset] : more.attachments) {
    message.attachments.push_back({medium, message.content.size() + offset});
  }
  message.content += more.content;
}

Message result_of(const ToolCall& call, std::span<const Message> results) {
  Message joined{.role = "tool", .tool_call_id = call.id};
  for (const Message& result : results) {
    if (result.tool_call_id == call.id) append_text(joined, "\n", result);
  }
  return joined;
}

void add_calls(std::vector<Message>& arranged, Message message, std::span<Message> results,
               bool is_last, const Abilities& abilities) {
  const std::vector<ToolCall> calls = std::exchange(message.tool_calls, {});
  const bool has_text = !message.content.empty();
  arranged.push_back(std::move(message));
  if (has_text && !abilities.text_with_calls) arranged.push_back({"assistant"});
  arranged.back().tool_calls.assign(calls.begin(),
                                    abilities.several_calls ? calls.end() : calls.begin() + 1);
  for (const ToolCall& call : calls) {
    if (!abilities.several_calls && &call != calls.data()) {
      arranged.push_back({.role = "assistant", .tool_calls = {call}});
    }
    if (!is_last) arranged.push_back(result_of(call, results));
  }
}

/// Whether the name can stand in a message's header, and be taken for nothing else.
bool is_plain(std::string_view name) {
  return std::ranges::all_of(
      name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; });
}

bool has_several_assistants(std::span<const Message> messages) {
  std::set<std::string_view> names;
  for (const Message& message : messages) {
    if (message.role == "assistant" && !message.name.empty()) names.insert(message.name);
  }
  return names.size() > 1;
}

void put_name_in_text(Message& message) {
  const std::string label = message.name + ": ";
  if (message.content.empty() && message.attachments.empty()) return;
  if (message.content.starts_with(label)) return;  // the model has copied it
  message.content.insert(0, label);
  for (Attachment& attachment : message.attachments) attachment.offset += label.size();
}

std::string json_of(const jinja::Value& value) {
  return std::string(to_json(value, jinja::JsonStyle{}).view());
}

std::string description_of(std::span<const Tool> tools) {
  std::string declarations;
  const jinja::Value list = declarations_of(tools);
  for (const jinja::Value& tool : list.list()) declarations += json_of(tool) + "\n";
  return fmt::format(
      "# Tools\n\nThese functions can help you to answer:\n<tools>\n{}</tools>\n\n"
      "To call one, write its name and arguments as JSON between these tags:\n"
      "{}\n{{\"name\": <function-name>, \"arguments\": <args-json-object>}}\n{}",
      declarations, kOpenCall, kCloseCall);
}

Message in_words(const ToolCall& call) {
  return {.content = fmt::format("{}\n{{\"name\": {}, \"arguments\": {}}}\n{}", kOpenCall,
                                 json_of(jinja::Text(call.name)), json_of(arguments_of(call)),
                                 kCloseCall)};
}

}  // namespace

bool is_instruction(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

std::vector<Message> with_calls_arranged(std::vector<Message> messages,
                                         const Abilities& abilities) {
  std::vector<Message> arranged;
  for (auto message = messages.begin(); message != messages.end();) {
    const auto next = std::find_if(message + 1, messages.end(),
                                   [](const Message& later) { return later.role != "tool"; });
    if (message->tool_calls.empty()) {
      arranged.push_back(std::move(*message));
    } else {
      const bool is_last = message + 1 == messages.end();
      add_calls(arranged, std::move(*message), {message + 1, next}, is_last, abilities);
    }
    message = next;
  }
  return arranged;
}

std::vector<Message> with_names_arranged(std::vector<Message> messages,
                                         const Abilities& abilities) {
  const bool names_assistants = has_several_assistants(messages);
  for (Message& message : messages) {
    if (message.name.empty()) continue;
    if (message.role == "user" && abilities.user_names && is_plain(message.name)) continue;
    if (message.role == "assistant" ? names_assistants : message.role != "tool") {
      put_name_in_text(message);
    }
    message.name.clear();
  }
  return messages;
}

void add_instruction(std::vector<Message>& messages, std::string text) {
  messages.insert(std::ranges::find_if_not(messages, is_instruction), {"system", std::move(text)});
}

std::vector<Message> with_roles_arranged(std::vector<Message> messages,
                                         const Abilities& abilities) {
  std::vector<Message> arranged;
  bool at_start = true;
  for (Message& message : messages) {
    at_start &= is_instruction(message);
    if (is_instruction(message) && !(at_start && abilities.developer)) {
      message.role = (at_start ? abilities.system : abilities.late_system) ? "system" : "user";
    }
    const bool repeats = !arranged.empty() && arranged.back().role == message.role &&
                         message.role != "tool" && arranged.back().tool_calls.empty() &&
                         message.tool_calls.empty();
    if ((at_start && !arranged.empty()) || (repeats && !abilities.repeated_roles)) {
      append_text(arranged.back(), "\n\n", message);
    } else {
      arranged.push_back(std::move(message));
    }
  }
  return arranged;
}

std::vector<Message> with_tools_in_words(std::vector<Message> messages,
                                         std::span<const Tool> tools) {
  std::vector<Message> written;
  bool after_result = false;
  for (Message& message : messages) {
    const bool is_result = message.role == "tool";
    if (is_result) {
      if (!after_result) written.push_back({"user"});
      append_text(written.back(), "\n", {.content = std::string(kOpenResult)});
      append_text(written.back(), "\n", message);
      append_text(written.back(), "\n", {.content = std::string(kCloseResult)});
    } else {
      for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
        append_text(message, "\n", in_words(call));
      }
      written.push_back(std::move(message));
    }
    after_result = is_result;
  }
  if (!tools.empty()) add_instruction(written, description_of(tools));
  return written;
}

}  // namespace quern
