#include "server/api/messages_request.h"

#include <algorithm>

#include "server/api/chat_builder.h"
#include "server/api/settings.h"
#include "server/api/signature.h"

namespace quern::api {
namespace {

void add_image(ChatBuilder& chat, const Field& image) {
  image["transformations"]["oversized_image"].one_of({"downsize"});
  const Field source = image["source"];
  if (source["type"].one_of({"base64", "url"}) == "url") {
    chat.add_url(Medium::image, source["url"]);
  } else {
    chat.add_base64(Medium::image, source["data"]);
  }
}

void add_document(ChatBuilder& chat, const Field& document) {
  document["source"]["type"].required().one_of({"text"});
  refuse_if_set(document["citations"]["enabled"]);
  chat.add_text(document["title"].text_or(""));
  chat.add_text(document["context"].text_or(""));
  chat.add_text(document["source"]["data"].text());
}

void add_block(ChatBuilder& chat, const Field& block) {
  const std::string_view type = block["type"].one_of({"text", "image", "document"});
  if (type == "image") return add_image(chat, block);
  if (type == "document") return add_document(chat, block);
  chat.add_text(block["text"].text());
}

void add_thinking(ChatBuilder& chat, const Field& block) {
  const std::string_view shown = block["thinking"].text();
  chat.add_reasoning(shown.empty() ? reasoning_in(block["signature"].text_or("")) : shown);
}

void add_assistant_block(ChatBuilder& chat, const Field& block) {
  const std::string_view type =
      block["type"].one_of({"text", "thinking", "redacted_thinking", "tool_use"});
  if (type == "text") chat.add_text(block["text"].text());
  if (type == "thinking") add_thinking(chat, block);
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
    const bool failed = block["status"].one_of({"completed", "failed"}) == "failed";
    if (failed || block["is_error"].flag_or(false)) chat.add_text("Error: ");
    chat.add_content(block["content"], add_block);
  }
  if (!rest.empty()) chat.begin("user");
  for (const Field& block : rest) add_block(chat, block);
}

void add_message(ChatBuilder& chat, const Field& message) {
  const std::string_view role = message["role"].required().one_of({"user", "assistant", "system"});
  refuse_any_of(message["output_config"], {"effort"});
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

/// A system message may ask to be shown only until the user speaks again.
void add_messages(ChatBuilder& chat, const std::vector<Field>& messages) {
  const auto is_users = [](const Field& message) { return message["role"].text() == "user"; };
  const auto last_turn = std::find_if(messages.rbegin(), messages.rend(), is_users).base();
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    const bool lasts = (*message)["clear_at"].one_of({"never", "next_user_message"}) == "never";
    if (lasts || message >= last_turn || (*message)["role"].text() != "system")
      add_message(chat, *message);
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

/// A model is not told its budget, so it gets the level whose reasoning is likeliest to fit.
Reasoning level_for(int budget) {
  constexpr int kMediumBudget = 4096;
  constexpr int kHighBudget = 16'384;
  if (budget < kMediumBudget) return Reasoning::low;
  return budget < kHighBudget ? Reasoning::medium : Reasoning::high;
}

void read_thinking(Conversation& conversation, const Field& thinking, const Field& effort) {
  std::optional<Reasoning>& level = conversation.reasoning;
  level = read_effort(effort);
  if (!thinking) return;
  const std::string_view type =
      thinking["type"].required().one_of({"enabled", "disabled", "adaptive"});
  if (type == "disabled") level = Reasoning::off;
  std::optional<int>& budget = conversation.reasoning_budget;
  if (type == "enabled") budget = read_max_tokens(thinking["budget_tokens"].required());
  if (!level) level = budget ? level_for(*budget) : Reasoning::medium;
}

void apply_edit(Conversation& conversation, const Field& edit) {
  edit["type"].required().one_of({"clear_thinking_20251015"});
  const Field keep = edit["keep"];
  const Field kind = keep.is_string() ? keep : keep["type"];
  if (kind.one_of({"thinking_turns", "all"}) == "all") return;
  // It counts the assistant's turns, and one that has not begun is none.
  const auto speaks = [](const Message& message) { return message.role != "system"; };
  const auto last =
      std::find_if(conversation.messages.rbegin(), conversation.messages.rend(), speaks);
  const int unanswered = last != conversation.messages.rend() && last->role == "user" ? 1 : 0;
  drop_old_reasoning(conversation,
                     int64_t{keep["value"].optional_integer(1).value_or(1)} + unanswered);
}

void refuse_unsupported(const Field& body) {
  refuse_any_of(body, {"container", "compaction", "thread"});
  if (!body["mcp_servers"].items().empty()) refuse_any_of(body, {"mcp_servers"});
  refuse_any_of(body["output_config"], {"task_budget"});
  body["resumption"]["type"].one_of({"disabled"});
}

}  // namespace

Chat read_messages_chat(const Field& body, const Options& options) {
  refuse_unsupported(body);
  Chat chat;
  Conversation& conversation = chat.conversation;
  read_tools(conversation, body, options);
  read_thinking(conversation, body["thinking"], body["output_config"]["effort"]);
  const Field format = body["output_config"]["format"].otherwise(body["output_format"]);
  conversation.response_format = read_response_format(format, format);
  // This dialect has no looser kind.
  if (conversation.response_format) conversation.response_format->strict = true;

  ChatBuilder builder(chat, options);
  add_system(builder, body["system"]);
  add_messages(builder, body["messages"].some_items());
  for (const Field& edit : body["context_management"]["edits"].items())
    apply_edit(conversation, edit);
  const Message& last = conversation.messages.back();
  conversation.continues_last = last.role == "assistant" && last.tool_calls.empty();
  return chat;
}

}  // namespace quern::api
