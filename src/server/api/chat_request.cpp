#include "server/api/chat_request.h"

#include "server/api/chat_builder.h"
#include "server/api/settings.h"

namespace quern::api {
namespace {

/// Of {"url": ...}, or of the bare string that some clients send in its place.
Field url_of(const Field& link) {
  return link.is_string() ? link : link["url"];
}

void add_part(ChatBuilder& chat, const Field& part) {
  const std::string_view type = part["type"].one_of(
      {"text", "image_url", "input_audio", "audio_url", "video_url", "refusal"});
  const Field value = part[type];
  if (type == "image_url") {
    const Field detail = (value.is_string() ? part : value)["detail"];
    return chat.add_url(Medium::image, url_of(value), read_detail(detail));
  }
  if (type == "audio_url") return chat.add_url(Medium::audio, url_of(value));
  if (type == "video_url") return chat.add_url(Medium::video, url_of(value));
  if (type == "input_audio") return chat.add_base64(Medium::audio, value["data"]);
  chat.add_text(value.text());
}

void add_assistant_fields(ChatBuilder& chat, const Field& message) {
  refuse_any_of(message, {"function_call", "audio"});
  chat.add_text(message["refusal"].text_or(""));
  chat.add_reasoning(message["reasoning_content"].otherwise(message["reasoning"]).text_or(""));
  for (const Field& call : message["tool_calls"].items()) {
    call["type"].one_of({"function"});
    chat.add_call({.name = std::string(call["function"]["name"].text()),
                   .arguments = read_arguments(call["function"]["arguments"]),
                   .id = std::string(call["id"].text())});
  }
}

void add_message(ChatBuilder& chat, const Field& message) {
  const std::string_view role =
      message["role"].required().one_of({"system", "developer", "user", "assistant", "tool"});
  if (role == "tool") {
    chat.begin_result(message["tool_call_id"].text());
  } else {
    chat.begin(role, message["name"].text_or(""));
  }
  chat.add_content(role == "assistant" ? message["content"] : message["content"].required(),
                   add_part);
  if (role == "assistant") add_assistant_fields(chat, message);
}

std::string chosen_name(const Field& choice) {
  return std::string(choice["function"]["name"].text());
}

void read_tool_choice(ToolList& tools, const Field& choice) {
  if (!choice.is_object()) return tools.choose_mode(choice);
  if (choice["type"].one_of({"function", "allowed_tools"}) == "function") {
    return tools.choose_one(choice, chosen_name(choice));
  }
  const Field allowed = choice["allowed_tools"];
  std::set<std::string> names;
  for (const Field& tool : allowed["tools"].some_items()) names.insert(chosen_name(tool));
  tools.keep_only(choice, names);
  tools.choose_mode(allowed["mode"]);
}

void read_tools(Conversation& conversation, const Field& body) {
  ToolList tools;
  for (const Field& tool : body["tools"].items()) {
    tool["type"].one_of({"function"});
    tools.add(tool, ToolList::read_function(tool["function"], "parameters"));
  }
  read_tool_choice(tools, body["tool_choice"]);
  tools.declare_in(conversation, body["parallel_tool_calls"].flag_or(true));
}

Chat read_chat(const Field& body, const Options& options) {
  Chat chat;
  Conversation& conversation = chat.conversation;
  read_tools(conversation, body);
  conversation.reasoning = read_effort(body["reasoning_effort"]);
  const Field format = body["response_format"];
  conversation.response_format =
      read_response_format(format, format["schema"] ? format : format["json_schema"]);
  if (const Field arguments = body["chat_template_kwargs"]) {
    conversation.template_arguments = arguments.object_json();
  }
  conversation.continues_last = body["continue_final_message"].flag_or(false);
  ChatBuilder builder(chat, options);
  for (const Field& message : body["messages"].some_items()) add_message(builder, message);
  return chat;
}

std::optional<int> read_alternatives(const Field& body) {
  const int count = body["top_logprobs"].optional_integer(0, kMostAlternatives).value_or(0);
  if (body["logprobs"].flag_or(false)) return count;
  if (count > 0) body["top_logprobs"].refuse("needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

GenerationRequest read_chat_request(const Field& body, const Options& options) {
  refuse_any_of(body, {"functions", "function_call", "audio", "web_search_options", "moderation"});
  for (const Field& modality : body["modalities"].items()) modality.one_of({"text"});
  body["verbosity"].one_of({"medium"});

  GenerationRequest request = read_sampling(body);
  request.choices = body["n"].optional_integer(1, kMostSamples).value_or(1);
  request.max_tokens = read_max_tokens(body["max_completion_tokens"].otherwise(body["max_tokens"]));
  request.stop_strings = read_stop_strings(body["stop"]);
  request.alternatives = read_alternatives(body);
  request.prompts.emplace_back(read_chat(body, options));
  return request;
}

}  // namespace quern::api
