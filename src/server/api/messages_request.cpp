#include "server/api/messages_request.h"

#include <algorithm>

#include "server/api/chat_builder.h"
#include "server/api/settings.h"

namespace quern::api {
namespace {

void add_image(ChatBuilder& chat, const Field& source) {
  if (source["type"].one_of({"base64", "url"}) == "url") {
    chat.add_url(Medium::image, source["url"]);
  } else {
    chat.add_base64(Medium::image, source["data"]);
  }
}

void add_document(ChatBuilder& chat, const Field& document) {
  document["source"]["type"].required().one_of({"text"});
  chat.add_text(document["title"].text_or(""));
  chat.add_text(document["context"].text_or(""));
  chat.add_text(document["source"]["data"].text());
}

void add_block(ChatBuilder& chat, const Field& block) {
  const std::string_view type = block["type"].one_of({"text", "image", "document"});
  if (type == "image") return add_image(chat, block["source"]);
  if (type == "document") return add_document(chat, block);
  chat.add_text(block["text"].text());
}

void add_assistant_block(ChatBuilder& chat, const Field& block) {
  const std::string_view type =
      block["type"].one_of({"text", "thinking", "redacted_thinking", "tool_use"});
  if (type == "text") chat.add_text(block["text"].text());
  if (type == "thinking") chat.add_reasoning(block["thinking"].text());
  if (type == "tool_use") {
    chat.add_call({.name = std::string(block["name"].text()),
                   .arguments = block["input"].object_json(),
                   .id = std::string(block["id"].text())});
  }
}

/// Results become messages of their own, ahead of whatever else the user says.
void add_user_blocks(ChatBuilder& chat, const Field& content) {
  std::vector<Field> rest;
  for (const Field& block : content.some_items()) {
    if (block["type"].text() != "tool_result") {
      rest.push_back(block);
      continue;
    }
    chat.begin_result(block["tool_use_id"].text());
    if (block["is_error"].flag_or(false)) chat.add_text("Error: ");
    chat.add_content(block["content"], add_block);
  }
  if (!rest.empty()) chat.begin("user");
  for (const Field& block : rest) add_block(chat, block);
}

void add_message(ChatBuilder& chat, const Field& message) {
  const std::string_view role = message["role"].required().one_of({"user", "assistant", "system"});
  const Field content = message["content"].required();
  if (role == "assistant") {
    chat.resume_assistant();
    chat.add_content(content, add_assistant_block);
  } else if (role == "user" && content.is_list()) {
    add_user_blocks(chat, content);
  } else {
    chat.begin(role);
    chat.add_content(content, add_block);
  }
}

/// That line changes with every request, and nothing after it would be found in the cache.
std::string_view without_billing_line(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t line_end = std::min(text.find('\n'), text.size());
  return text.substr(std::min(text.find_first_not_of('\n', line_end), text.size()));
}

void add_system(ChatBuilder& chat, const Field& system) {
  std::vector<std::string_view> texts;
  if (system.is_string()) {
    texts.push_back(system.text());
  } else {
    for (const Field& block : system.items()) texts.push_back(block["text"].text());
  }
  if (!texts.empty()) texts.front() = without_billing_line(texts.front());
  std::erase(texts, "");
  if (!texts.empty()) chat.begin("system");
  for (const std::string_view text : texts) chat.add_text(text);
}

void read_tools(Conversation& conversation, const Field& body, const Options& options) {
  ToolList tools;
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"].text_or("custom") == "custom") {
      tools.add(tool, ToolList::read_function(tool, "input_schema"));
    } else {
      tools.skip_hosted(tool, options);
    }
  }
  const Field choice = body["tool_choice"];
  const std::string_view type = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (type == "any") tools.choose(choice, ToolChoice::required);
  if (type == "none") tools.choose(choice, ToolChoice::none);
  if (type == "tool") tools.choose_one(choice, std::string(choice["name"].text()));
  tools.declare_in(conversation, !choice["disable_parallel_tool_use"].flag_or(false));
}

/// The models have levels where the hosted API has a budget.
Reasoning level_for(const Field& budget) {
  constexpr int kMediumBudget = 4096;
  constexpr int kHighBudget = 16'384;
  const int tokens = *read_max_tokens(budget.required());
  if (tokens < kMediumBudget) return Reasoning::low;
  return tokens < kHighBudget ? Reasoning::medium : Reasoning::high;
}

std::optional<Reasoning> read_thinking(const Field& thinking, const Field& effort) {
  const std::optional<Reasoning> level = read_effort(effort);
  if (!thinking) return level;
  const std::string_view type =
      thinking["type"].required().one_of({"enabled", "disabled", "adaptive"});
  if (type == "disabled") return Reasoning::off;
  return level.value_or(type == "enabled" ? level_for(thinking["budget_tokens"])
                                          : Reasoning::medium);
}

}  // namespace

Chat read_messages_chat(const Field& body, const Options& options) {
  refuse_any_of(body, {"container"});
  if (!body["mcp_servers"].items().empty()) refuse_any_of(body, {"mcp_servers"});
  Chat chat;
  Conversation& conversation = chat.conversation;
  read_tools(conversation, body, options);
  conversation.reasoning = read_thinking(body["thinking"], body["output_config"]["effort"]);
  const Field format = body["output_config"]["format"].otherwise(body["output_format"]);
  conversation.response_format = read_response_format(format, format);

  ChatBuilder builder(chat, options);
  add_system(builder, body["system"]);
  for (const Field& message : body["messages"].some_items()) add_message(builder, message);
  const Message& last = conversation.messages.back();
  conversation.continues_last = last.role == "assistant" && last.tool_calls.empty();
  return chat;
}

}  // namespace quern::api
