#include "text/chat/tools.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json_shape.h"
#include "text/jinja/from_json.h"

namespace quern {
namespace {

using Json = nlohmann::ordered_json;  // the order of keys reaches the prompt
using jinja::Dict;
using jinja::Text;

// Each key of an ordered object is compared with all those before it.
constexpr int kMostKeys = 20'000;
// Each result is looked for among its message's calls, by templates too.
constexpr size_t kMostCalls = 1000;

Json parse(std::string_view text, std::string_view source) {
  const JsonShape shape = measure_json(text);
  if (shape.depth > kDeepestToolJson || shape.keys > kMostKeys) {
    fail(Fault::bad_input, "{}: expected JSON of at most {} levels and {} keys", source,
         kDeepestToolJson, kMostKeys);
  }
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    fail(Fault::bad_input, "{}: not valid JSON at byte {}", source, error.byte);
  } catch (const Json::out_of_range&) {
    fail(Fault::bad_input, "{}: a number is too large", source);
  }
}

void check_function(const Json& function, std::string_view source) {
  const auto name = function.find("name");
  if (name == function.end() || !name->is_string() || name->get_ref<const std::string&>().empty()) {
    fail(Fault::bad_input, "{}: expected a function with a \"name\"", source);
  }
  const auto parameters = function.find("parameters");
  if (parameters != function.end() && !parameters->is_object() && !parameters->is_null()) {
    fail(Fault::bad_input, "{}: \"parameters\" must be a JSON schema, which is an object", source);
  }
}

void check_calls(const Message& message, size_t number) {
  if (message.role != "assistant" || message.tool_calls.size() > kMostCalls) {
    fail(Fault::bad_input, "message {} has tool calls; only an assistant's may, and at most {}",
         number, kMostCalls);
  }
  std::set<std::string_view> ids;
  for (const ToolCall& call : message.tool_calls) {
    if (call.name.empty() || !ids.insert(call.id).second) {
      fail(Fault::bad_input, "each tool call of message {} needs a name, and an id of its own",
           number);
    }
  }
}

}  // namespace

std::vector<Tool> parse_tools(std::string_view json, std::string_view source) {
  const Json list = parse(json, source);
  if (!list.is_array()) fail(Fault::bad_input, "{}: expected a JSON list of tools", source);
  std::vector<Tool> tools;
  for (const Json& entry : list) {
    const Json& function = entry.contains("function") ? entry.at("function") : entry;
    check_function(function, fmt::format("{}, tool {}", source, tools.size() + 1));
    tools.push_back({function.dump()});
  }
  return tools;
}

void append(std::vector<ToolCall>& calls, const ToolCallDelta& delta) {
  if (delta.index == std::ssize(calls)) calls.push_back({.name = delta.name});
  calls.at(delta.index).arguments += delta.arguments;
}

bool uses_tools(const Conversation& conversation) {
  const auto calls = [](const Message& message) { return !message.tool_calls.empty(); };
  return !conversation.tools.empty() || std::ranges::any_of(conversation.messages, calls);
}

void check_calls_and_results(std::span<const Message> messages) {
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!messages[i].tool_calls.empty()) check_calls(messages[i], i + 1);
    if (messages[i].role == "tool" && answered_call(messages, i) == nullptr) {
      fail(Fault::bad_input,
           "message {} is a tool's result, but does not follow a call with the id {:?}", i + 1,
           messages[i].tool_call_id.substr(0, 80));
    }
  }
}

const ToolCall* answered_call(std::span<const Message> messages, size_t index) {
  const std::string& id = messages[index].tool_call_id;
  // No message has more results than it may have calls.
  const size_t earliest = index - std::min(index, kMostCalls);
  while (index > earliest && messages[index].role == "tool") --index;
  const std::vector<ToolCall>& calls = messages[index].tool_calls;
  const auto call = std::ranges::find(calls, id, &ToolCall::id);
  return call == calls.end() ? nullptr : &*call;
}

jinja::Value declarations_of(std::span<const Tool> tools) {
  if (tools.empty()) return jinja::None{};
  jinja::List list;
  for (const Tool& tool : tools) {
    const std::string source = fmt::format("tool {}", list.size() + 1);
    const Json function = parse(tool.function, source);
    check_function(function, source);
    push(list,
         Dict{{Text("type"), Text("function")}, {Text("function"), jinja::from_json(function)}});
  }
  return list;
}

jinja::Value calls_of(const Message& message) {
  jinja::List list;
  for (const ToolCall& call : message.tool_calls) {
    const std::string source = fmt::format("the arguments of {:?}", call.name.substr(0, 80));
    const Json arguments = parse(call.arguments, source);
    if (!arguments.is_object()) fail(Fault::bad_input, "{}: expected a JSON object", source);
    const Dict function{{Text("name"), Text(call.name, false)},
                        {Text("arguments"), jinja::from_json(arguments)}};
    push(list, Dict{{Text("id"), Text(call.id, false)},
                    {Text("type"), Text("function")},
                    {Text("function"), function}});
  }
  return list;
}

}  // namespace quern
