#include "server/api/chat_builder.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "server/api/settings.h"
#include "text/json_writer.h"

namespace quern::api {
namespace {

void join(std::string& text, std::string_view more) {
  const auto is_space = [](unsigned char c) { return std::isspace(c) != 0; };
  if (!text.empty() && !more.empty() && !is_space(text.back()) && !is_space(more.front())) {
    text += '\n';
  }
  text += more;
}

void check_callers(const Field& callers) {
  const auto is_direct = [](const Field& caller) { return caller.text() == "direct"; };
  if (!callers || std::ranges::any_of(callers.items(), is_direct)) return;
  callers.refuse(R"(lacks "direct", and quern runs no code that could call the tool)");
}

}  // namespace

bool is_json_object(std::string_view text) try {
  const Document document(text);
  return true;
} catch (const Error&) {
  return false;
}

void ChatBuilder::begin(std::string_view role, std::string_view name) {
  chat_.conversation.messages.push_back({.role = std::string(role), .name = std::string(name)});
}

void ChatBuilder::begin_result(std::string_view call_id) {
  begin("tool");
  last().tool_call_id = call_id;
}

void ChatBuilder::resume_assistant() {
  if (chat_.conversation.messages.empty() || last().role != "assistant") begin("assistant");
}

void ChatBuilder::add_text(std::string_view text) {
  Message& message = last();
  if (!message.attachments.empty() && message.attachments.back().offset == message.content.size()) {
    message.content += text;
  } else {
    join(message.content, text);
  }
}

void ChatBuilder::add_reasoning(std::string_view text) {
  join(last().reasoning, text);
}

void ChatBuilder::add_url(Medium medium, const Field& url, Detail detail) {
  check_room_for(url);
  attach({medium, media_.from_url(url), detail});
}

void ChatBuilder::add_base64(Medium medium, const Field& data) {
  check_room_for(data);
  attach({medium, MediaReader::from_base64(data)});
}

void ChatBuilder::add_call(ToolCall call) {
  last().tool_calls.push_back(std::move(call));
}

void ChatBuilder::add_content(const Field& content, void (*add_part)(ChatBuilder&, const Field&)) {
  if (content.is_string()) return add_text(content.text());
  if (content && !content.is_list()) content.expected("a string or a list of parts");
  for (const Field& part : content.items()) add_part(*this, part);
}

void ChatBuilder::check_room_for(const Field& media) const {
  if (chat_.media.size() < kMostMedia) return;
  media.refuse(fmt::format("is one too many: a conversation may hold {} media", kMostMedia));
}

void ChatBuilder::attach(ChatMedia media) {
  last().attach(media.medium);
  chat_.media.push_back(std::move(media));
}

void drop_old_reasoning(Conversation& conversation, int64_t kept) {
  for (Message& message : std::views::reverse(conversation.messages)) {
    if (message.role == "user") --kept;
    if (kept <= 0) message.reasoning.clear();
  }
}

std::string as_arguments(std::string_view text) {
  if (text.empty()) return "{}";
  return is_json_object(text) ? std::string(text) : JsonObject().add("unfinished", text).text();
}

std::string read_arguments(const Field& arguments) {
  if (arguments.is_object()) return arguments.json();
  const std::string_view text = arguments.text_or("");
  const size_t start = text.find_first_not_of(" \t\r\n");
  if (start != std::string_view::npos && text[start] != '{') {
    arguments.expected("the text of a JSON object");
  }
  return as_arguments(text);
}

void ToolList::Function::note(std::string_view text) {
  join(description, text);
}

ToolList::Function ToolList::read_function(const Field& tool, std::string_view schema_key) {
  if (tool["name"].text().empty()) tool["name"].refuse("is empty");
  refuse_if_set(tool["async"]);
  check_callers(tool["allowed_callers"]);
  Function function{.name = std::string(tool["name"].text()),
                    .description = std::string(tool["description"].text_or("")),
                    .parameters = tool[schema_key] ? tool[schema_key].object_json() : "",
                    .strict = tool["strict"].flag_or(false)};
  for (const Field& example : tool["input_examples"].items()) {
    function.note("Example input: " + example.json());
  }
  if (const Field schema = tool["output_schema"]) {
    function.note("Its result has this schema: " + schema.object_json());
  }
  return function;
}

void ToolList::add(const Field& tool, Function function) {
  if (!names_.insert(function.name).second) {
    tool.refuse(fmt::format("is a second tool named {:?}", function.name.substr(0, 80)));
  }
  functions_.push_back(std::move(function));
}

void ToolList::skip_hosted(const Field& tool, const Options& options) {
  constexpr int kMostNotes = 8;  // so that one request cannot flood the log
  if (!options.note || ++skipped_ > kMostNotes) return;
  options.note(fmt::format("skipping {}: quern does not run tools of the type {:?}", tool.name(),
                           tool["type"].text().substr(0, 80)));
}

void ToolList::choose_mode(const Field& mode) {
  const std::string_view name = mode.one_of({"auto", "none", "required"});
  if (name != "auto") choose(mode, name == "none" ? ToolChoice::none : ToolChoice::required);
}

void ToolList::choose(const Field& field, ToolChoice choice) {
  if (choice == ToolChoice::required && functions_.empty()) {
    field.refuse("demands a call, but there is no tool that the model could call");
  }
  use_.choice = choice;
}

void ToolList::choose_one(const Field& field, const std::string& name) {
  check_declared(field, name);
  use_.choice = ToolChoice::required;
  use_.name = name;
}

void ToolList::keep_only(const Field& field, const std::set<std::string>& names) {
  for (const std::string& name : names) check_declared(field, name);
  std::erase_if(functions_, [&](const Function& each) { return !names.contains(each.name); });
}

void ToolList::check_declared(const Field& field, const std::string& name) const {
  if (names_.contains(name)) return;
  field.refuse(fmt::format("names {:?}, which is not a function in tools", name.substr(0, 80)));
}

void ToolList::declare_in(Conversation& conversation, bool parallel) const {
  for (const Function& function : functions_) {
    JsonObject json;
    json.add("name", function.name);
    if (!function.description.empty()) json.add("description", function.description);
    if (!function.parameters.empty()) json.add("parameters", RawJson{function.parameters});
    conversation.tools.push_back({json.text(), function.strict});
  }
  conversation.tool_use = use_;
  conversation.tool_use.parallel = parallel;
  // Also for a whole reply, so that it is made of the same pieces as a stream.
  conversation.tool_use.streamed = true;
}

}  // namespace quern::api
