#include "server/api/responses_request.h"

#include <utility>

#include "server/api/chat_builder.h"
#include "server/api/response_store.h"
#include "server/api/settings.h"
#include "text/json_writer.h"

namespace quern::api {
namespace {

/// The model's name for a tool, since no chat format has namespaces of a client's own.
std::string flat_name(const Field& space, const Field& name) {
  constexpr size_t kLongestSpace = 256;  // it is copied into each of its tools
  if (space.text_or("").size() > kLongestSpace) {
    space.expected(fmt::format("at most {} bytes", kLongestSpace));
  }
  return space ? fmt::format("{}__{}", space.text(), name.text()) : std::string(name.text());
}

/// Of a call or a choice.
std::string flat_name(const Field& reference) {
  return flat_name(reference["namespace"], reference["name"]);
}

void add_part(ChatBuilder& chat, const Field& part) {
  const std::string_view type = part["type"].one_of(
      {"input_text", "output_text", "text", "refusal", "input_image", "input_audio"});
  refuse_any_of(part, {"file_id"});
  if (type == "input_image") {
    return chat.add_url(Medium::image, part["image_url"], read_detail(part["detail"]));
  }
  if (type == "input_audio") {
    if (const Field url = part["audio_url"]) return chat.add_url(Medium::audio, url);
    return chat.add_base64(Medium::audio, part["input_audio"]["data"]);
  }
  chat.add_text(part[type == "refusal" ? type : "text"].text());
}

void add_message(ChatBuilder& chat, const Field& item) {
  const std::string_view role =
      item["role"].required().one_of({"user", "assistant", "system", "developer"});
  role == "assistant" ? chat.resume_assistant() : chat.begin(role);
  chat.add_content(item["content"].required(), add_part);
}

void add_reasoning(ChatBuilder& chat, const Field& item) {
  std::vector<Field> parts = item["content"].items();
  if (parts.empty()) parts = item["summary"].items();
  for (const Field& part : parts) {
    chat.resume_assistant();
    chat.add_reasoning(part["text"].text());
  }
}

void add_call(ChatBuilder& chat, const Field& item, std::string arguments) {
  chat.resume_assistant();
  chat.add_call({flat_name(item), std::move(arguments), std::string(item["call_id"].text())});
}

void add_item(ChatBuilder& chat, const Field& item) {
  const std::string_view type =
      item["type"].one_of({"message", "reasoning", "function_call", "function_call_output",
                           "custom_tool_call", "custom_tool_call_output"});
  if (type == "message") return add_message(chat, item);
  if (type == "reasoning") return add_reasoning(chat, item);
  if (type == "function_call") return add_call(chat, item, read_arguments(item["arguments"]));
  if (type == "custom_tool_call") {
    return add_call(chat, item, JsonObject().add(kCustomInput, item["input"].text()).text());
  }
  chat.begin_result(item["call_id"].text());
  chat.add_content(item["output"].required(), add_part);
}

Chat read_history(const Call& call, const Field& body) {
  Chat chat;
  const Field previous = body["previous_response_id"];
  if (previous) {
    const std::shared_ptr<const Chat> stored = call.store->find(previous.text());
    if (!stored) {
      previous.refuse("names no response that is still stored: send the whole conversation");
    }
    chat = *stored;
  }
  ChatBuilder builder(chat, call.options);
  const Field input = body["input"];
  if (input.is_string()) {
    builder.begin("user");
    builder.add_text(input.text());
  } else {
    for (const Field& item : previous ? input.items() : input.some_items()) add_item(builder, item);
  }
  return chat;
}

/// The model is shown the grammar of the text, but is not held to it.
void take_free_text(ToolList::Function& function, const Field& format) {
  JsonObject input;
  input.add("type", "string");
  if (format["type"].one_of({"text", "grammar"}) == "grammar") {
    input.add("description", fmt::format("Text that follows this {} grammar:\n{}",
                                         format["syntax"].text(), format["definition"].text()));
  }
  function.parameters = JsonObject()
                            .add("type", "object")
                            .add("properties", JsonObject().add(kCustomInput, input))
                            .add("required", std::vector{kCustomInput})
                            .add("additionalProperties", false)
                            .text();
}

class ToolReader {
 public:
  ToolReader(const Options& options, std::map<std::string, ToolIdentity>& identities)
      : options_(options), identities_(identities) {}

  void read(Conversation& conversation, const Field& body) {
    for (const Field& tool : body["tools"].items()) {
      if (tool["type"].text() == "namespace") {
        add_namespace(tool);
      } else {
        add(tool, tool["namespace"]);
      }
    }
    choose(body["tool_choice"]);
    tools_.declare_in(conversation, body["parallel_tool_calls"].flag_or(true));
  }

 private:
  /// Its description is given once, with its first tool.
  void add_namespace(const Field& tool) {
    const Field space = tool["name"].required();
    const std::string_view description = tool["description"].text_or("");
    std::string note =
        description.empty() ? "" : fmt::format("All of {}: {}", space.text(), description);
    for (const Field& inner : tool["tools"].items()) add(inner, space, std::exchange(note, {}));
  }

  void add(const Field& tool, const Field& space, std::string_view note = {}) {
    const std::string_view type = tool["type"].text();
    if (type != "function" && type != "custom") return tools_.skip_hosted(tool, options_);
    ToolList::Function function = ToolList::read_function(tool, "parameters");
    const ToolIdentity identity{function.name, space.optional_text(), type == "custom"};
    if (identity.custom) take_free_text(function, tool["format"]);
    function.note(note);
    function.name = flat_name(space, tool["name"]);
    identities_[function.name] = identity;
    tools_.add(tool, std::move(function));
  }

  void choose(const Field& choice) {
    if (!choice.is_object()) return tools_.choose_mode(choice);
    if (choice["type"].one_of({"function", "custom", "allowed_tools"}) != "allowed_tools") {
      return tools_.choose_one(choice, flat_name(choice));
    }
    std::set<std::string> names;
    for (const Field& tool : choice["tools"].some_items()) {
      if (tool["name"]) names.insert(flat_name(tool));  // a hosted tool has none
    }
    tools_.keep_only(choice, names);
    tools_.choose_mode(choice["mode"]);
  }

  const Options& options_;
  std::map<std::string, ToolIdentity>& identities_;
  ToolList tools_;
};

void read_reasoning(Conversation& conversation, const Field& reasoning) {
  reasoning["mode"].one_of({"standard"});
  refuse_any_of(reasoning["experimental"], {"persistent"});
  conversation.reasoning = read_effort(reasoning["effort"]);
  if (reasoning["context"].one_of({"auto", "current_turn"}) == "current_turn") {
    drop_old_reasoning(conversation, 1);
  }
}

void refuse_unsupported(const Field& body) {
  refuse_any_of(body, {"conversation", "prompt", "moderation", "context_management"});
  refuse_if_set(body["background"]);
  refuse_if_set(body["prompt_cache_options"]["prewarm"]);
  body["image"]["context_compression"].one_of({"auto", "disabled"});
  body["text"]["verbosity"].one_of({"medium"});
  constexpr std::string_view kNoOdds = "asks for logprobs, which only chat completions give";
  if (body["top_logprobs"].optional_integer(0) > 0) body["top_logprobs"].refuse(kNoOdds);
  for (const Field& entry : body["include"].items()) {
    if (entry.text() == "message.output_text.logprobs") entry.refuse(kNoOdds);
  }
}

}  // namespace

ResponsesRequest read_responses_request(const Call& call, const Field& body) {
  refuse_unsupported(body);
  ResponsesRequest request{read_sampling(body)};
  request.generation.max_tokens = read_max_tokens(body["max_output_tokens"]);
  request.generation.drop_old_turns = body["truncation"].one_of({"disabled", "auto"}) == "auto";

  Chat chat = read_history(call, body);
  if (body["store"].flag_or(true)) request.history = chat;
  Conversation& conversation = chat.conversation;
  if (const std::string_view text = body["instructions"].text_or(""); !text.empty()) {
    conversation.messages.insert(conversation.messages.begin(), {"system", std::string(text)});
  }
  ToolReader(call.options, request.tools).read(conversation, body);
  read_reasoning(conversation, body["reasoning"]);
  const Field format = body["text"]["format"];
  conversation.response_format = read_response_format(format, format);
  request.generation.prompts.emplace_back(std::move(chat));
  return request;
}

}  // namespace quern::api
