#include "text/chat/chat_template.h"

#include <algorithm>

#include "base/error.h"
#include "text/chat/tools.h"
#include "text/jinja/template.h"

namespace quern {
namespace {

using jinja::Dict;
using jinja::Text;

/// A string, or with attachments a list of parts such as {"type": "image"}.
jinja::Value content_of(const Message& message) {
  const Text text(message.content, false);
  if (message.attachments.empty()) return text;
  jinja::List parts;
  size_t written = 0;
  const auto write_up_to = [&](size_t end) {
    if (end == written) return;
    push(parts, Dict{{Text("type"), Text("text")}, {Text("text"), text.slice(written, end)}});
    written = end;
  };
  for (const auto& [medium, offset] : message.attachments) {
    write_up_to(offset);
    push(parts, Dict{{Text("type"), Text(medium_name(medium))}});
  }
  write_up_to(text.size());
  return parts;
}

Dict message_fields(std::span<const Message> messages, size_t index) {
  const Message& message = messages[index];
  // The role is one of five known words, and some templates spell a token with it: <|user|>.
  Dict fields{{Text("role"), Text(message.role)}, {Text("content"), content_of(message)}};
  if (!message.name.empty()) fields.emplace_back(Text("name"), Text(message.name, false));
  if (!message.tool_calls.empty()) fields.emplace_back(Text("tool_calls"), calls_of(message));
  if (message.role == "tool") {
    fields.emplace_back(Text("name"), Text(answered_call(messages, index)->name, false));
    fields.emplace_back(Text("tool_call_id"), Text(message.tool_call_id, false));
  }
  if (message.reasoning.empty()) return fields;
  const jinja::Value reasoning = Text(message.reasoning, false);
  for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
    fields.emplace_back(Text(name), reasoning);  // templates disagree on the name
  }
  return fields;
}

bool holds(const Text& text, std::string_view part) {
  return text.view().find(part) != Text::kEnd;
}

}  // namespace

ChatTemplate::ChatTemplate(const TextAssets& assets, Clock clock)
    : clock_(clock),
      source_(assets.chat_template),
      bos_token_(assets.bos_token),
      eos_token_(assets.eos_token) {}

Text ChatTemplate::expand(const Conversation& conversation, bool add_generation_prompt) const {
  jinja::List messages;
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    push(messages, message_fields(conversation.messages, i));
  }
  Dict variables{{Text("messages"), std::move(messages)},
                 {Text("add_generation_prompt"), add_generation_prompt},
                 {Text("bos_token"), Text(bos_token_)},
                 {Text("eos_token"), Text(eos_token_)},
                 {Text("tools"), declarations_of(conversation.tools)}};
  for (auto& argument : template_arguments_of(conversation)) {
    if (lookup(variables, argument.first)) {
      fail(Fault::bad_input, "the template arguments cannot set {:?}; leave it out",
           argument.first.text().view());
    }
    variables.push_back(std::move(argument));
  }
  const auto unless_given = [&](std::string_view name, const jinja::Value& value) {
    if (!lookup(variables, name)) variables.emplace_back(Text(name), value);
  };
  unless_given("documents", jinja::None{});
  if (const std::optional<Reasoning> reasoning = conversation.reasoning) {
    const bool thinks = reasoning != Reasoning::off;
    unless_given("enable_thinking", thinks);
    if (thinks) unless_given("reasoning_effort", Text(effort_name(*reasoning)));
  }
  return jinja::render(source_, variables, clock_());
}

Text ChatTemplate::attempt(const Conversation& conversation) const {
  try {
    return expand(conversation, false);
  } catch (const Error&) {
    return {};
  }
}

Abilities ChatTemplate::abilities(CallSyntax calls) const {
  const Message user{"user", "A probe."};
  const Message answer{"assistant", "An answer."};
  const Message system{"system", "probe_text"};
  const auto keeps = [&](std::vector<Message> messages) {
    return holds(attempt({std::move(messages)}), system.content);
  };
  const bool repeated_roles = keeps({user, {"user", system.content}});
  const Message named{.role = "user", .content = user.content, .name = system.content};
  return {.system = keeps({system, user}),
          .developer = mentions("developer"),
          .late_system = keeps({user, answer, system, user}),
          .repeated_roles = repeated_roles,
          // Gemma 4's would put the text after the results and end the turn; Llama 3's drop it.
          .text_with_calls = calls != CallSyntax::gemma4 && calls != CallSyntax::llama3,
          .several_calls = calls != CallSyntax::llama3,
          // Messages that may be joined could keep only one name.
          .user_names = repeated_roles && keeps({named})};
}

CallSyntax ChatTemplate::call_syntax(bool has_gemma4_tokens) const {
  Conversation probe{.messages = {{"user", "A probe."}},
                     .tools = {{R"({"name": "f", "description": "probe_tool", "parameters":)"
                                R"({"type": "object", "properties": {}}})"}}};
  if (!has_gemma4_tokens && !holds(attempt(probe), "probe_tool")) return CallSyntax::described;
  probe.messages.push_back({.role = "assistant", .tool_calls = {{"f", R"({"probe_key": 1})"}}});
  probe.messages.push_back({"tool", "probe_result"});
  const Text text = attempt(probe);
  for (const char* part : {"probe_tool", "probe_key", "probe_result"}) {
    if (!holds(text, part)) return CallSyntax::unknown;
  }
  if (has_gemma4_tokens) return CallSyntax::gemma4;
  std::string dense(text.view());
  std::erase_if(dense, [](char c) { return c == ' ' || c == '\n'; });
  const auto writes = [&](std::string_view call) { return dense.find(call) != Text::kEnd; };
  if (writes(R"(<tool_call>{"name":"f","arguments":{"probe_key")")) return CallSyntax::tagged;
  if (writes(R"({"name":"f","parameters":{"probe_key")")) return CallSyntax::llama3;
  return CallSyntax::unknown;
}

Text ChatTemplate::end_of_turn() const {
  const std::string answer = "The probe's answer.";
  const Text text = attempt({{{"user", "A probe."}, {"assistant", answer}}});
  const size_t start = text.view().rfind(answer);
  return start == Text::kEnd ? Text() : text.slice(start + answer.size());
}

}  // namespace quern
