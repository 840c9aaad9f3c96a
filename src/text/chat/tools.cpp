#include "text/chat/tools.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "text/chat/spaces.h"
#include "text/grammar/json_input.h"
#include "text/jinja/from_json.h"

namespace quern {
namespace {

using grammar::Json;
using grammar::parse_json;
using jinja::Dict;
using jinja::Text;

// Each result is looked for among its message's calls, by templates too.
constexpr size_t kMostCalls = 1000;

void check_function(const Json& function, std::string_view source) {
  const auto name = function.find("name");
  if (name == function.end() || !name->is_string() || name->get_ref<const std::string&>().empty()) {
    fail(Fault::bad_input, "{}: expected a function with a \"name\"", source);
  }
  const auto breaks_calls = [](unsigned char c) { return c <= ' ' || std::strchr("{}[],\"\\", c); };
  if (std::ranges::any_of(name->get_ref<const std::string&>(), breaks_calls)) {
    fail(Fault::bad_input, "{}: a name cannot hold spaces, commas, quotes, backslashes or brackets",
         source);
  }
  const auto parameters = function.find("parameters");
  if (parameters != function.end() && !parameters->is_object() && !parameters->is_null()) {
    fail(Fault::bad_input, "{}: \"parameters\" must be a JSON schema, which is an object", source);
  }
}

Json function_of(const Tool& tool, size_t number) {
  const std::string source = fmt::format("tool {}", number);
  Json function = parse_json(tool.function, source);
  check_function(function, source);
  return function;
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
  const Json list = parse_json(json, source);
  if (!list.is_array()) fail(Fault::bad_input, "{}: expected a JSON list of tools", source);
  std::vector<Tool> tools;
  for (const Json& entry : list) {
    const Json& function = entry.contains("function") ? entry.at("function") : entry;
    check_function(function, fmt::format("{}, tool {}", source, tools.size() + 1));
    tools.push_back({function.dump(), function.value("strict", Json()) == true});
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

bool may_call(const Conversation& conversation) {
  return !conversation.tools.empty() && conversation.tool_use.choice != ToolChoice::none;
}

std::vector<Function> callable_functions(const Conversation& conversation) {
  if (!may_call(conversation)) return {};
  const ToolUse& use = conversation.tool_use;
  std::vector<Function> functions;
  size_t number = 0;
  for (const Tool& tool : conversation.tools) {
    Json function = function_of(tool, ++number);
    if (use.choice == ToolChoice::required && !use.name.empty() && function["name"] != use.name) {
      continue;
    }
    const Json parameters = function.value("parameters", Json());
    functions.push_back({function["name"].get<std::string>(),
                         parameters.is_null() ? R"({"properties":{}})" : parameters.dump(),
                         tool.strict});
  }
  return functions;
}

void check_tool_use(const Conversation& conversation) {
  const ToolUse& use = conversation.tool_use;
  if (use.choice != ToolChoice::required || !callable_functions(conversation).empty()) return;
  if (use.name.empty()) fail(Fault::bad_input, "a tool call is required, but there are no tools");
  fail(Fault::bad_input, "the chosen tool {:?} is not among the tools", use.name.substr(0, 80));
}

std::optional<ToolCall> read_call(std::string_view json) {
  if (!grammar::is_json(json)) return std::nullopt;
  const Json call = Json::parse(json);
  const auto name = call.find("name");
  const auto arguments = call.find(call.contains("arguments") ? "arguments" : "parameters");
  if (name == call.end() || !name->is_string() || arguments == call.end() ||
      !arguments->is_object()) {
    return std::nullopt;
  }
  return ToolCall{name->get<std::string>(), arguments->dump()};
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
    const Json function = function_of(tool, list.size() + 1);
    push(list,
         Dict{{Text("type"), Text("function")}, {Text("function"), jinja::from_json(function)}});
  }
  return list;
}

jinja::Value calls_of(const Message& message) {
  jinja::List list;
  for (const ToolCall& call : message.tool_calls) {
    const Dict function{{Text("name"), Text(call.name, false)},
                        {Text("arguments"), arguments_of(call)}};
    push(list, Dict{{Text("id"), Text(call.id, false)},
                    {Text("type"), Text("function")},
                    {Text("function"), function}});
  }
  return list;
}

jinja::Value arguments_of(const ToolCall& call) {
  const std::string_view text = trimmed(call.arguments);
  if (text.empty()) return Dict{};
  if (!text.starts_with('{') || !grammar::is_json(text)) {
    return Dict{{Text("malformed_arguments"), Text(call.arguments, false)}};
  }
  return jinja::from_json(
      parse_json(text, fmt::format("the arguments of {:?}", call.name.substr(0, 80))));
}

Dict template_arguments_of(const Conversation& conversation) {
  if (conversation.template_arguments.empty()) return {};
  const Json arguments = parse_json(conversation.template_arguments, "the template arguments");
  if (!arguments.is_object()) fail(Fault::bad_input, "the template arguments must be an object");
  return jinja::from_json(arguments).dict();
}

}  // namespace quern
