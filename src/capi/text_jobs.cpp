// The jobs that give text: continuing, chatting and transcribing.
#include <limits>

#include "capi/job.h"
#include "capi/media.h"
#include "capi/sampler.h"

namespace quern::capi {
namespace {

int finish_of(Finish finish) {
  if (finish == Finish::stop) return QUERN_FINISH_STOP;
  return finish == Finish::length ? QUERN_FINISH_LENGTH : QUERN_FINISH_CONTEXT_FULL;
}

void relay(Inbox& inbox, const GenerationUpdate& update) {
  inbox.post_text(QUERN_EVENT_REASONING, update.delta.reasoning);
  inbox.post_text(QUERN_EVENT_TEXT, content_of(update.delta));
}

// `turn` is the place of the reply in its conversation, which makes its calls' ids unique there.
Outcome outcome_of(Reply reply, size_t turn) {
  reply.answer = std::move(reply.content);
  for (size_t index = 0; index < reply.tool_calls.size(); ++index) {
    reply.tool_calls[index].id = fmt::format("call_{}_{}", turn, index);
  }
  const bool calls = reply.finish == Finish::stop && !reply.tool_calls.empty();
  return {{.finish = calls ? QUERN_FINISH_TOOL_CALLS : finish_of(reply.finish),
           .cached_tokens = reply.cached_tokens},
          std::move(reply)};
}

quern_job* start_reply(quern_model& model, PromptSource prompt, size_t turn,
                       const quern_generate_options& options) {
  constexpr int kMost = std::numeric_limits<int>::max();
  GenerationRequest request{
      .max_tokens = read_count(std::min<int64_t>(options.max_tokens, kMost), "max_tokens", kMost),
      .sampling = choices_of(options.sampler)};
  request.prompts.push_back(std::move(prompt));
  for (const quern_string& stop : elements(options.stop, options.stop_count, "stop")) {
    if (stop.length > 0) request.stop_strings.push_back(read_text(stop, "stop"));
  }
  return start(model, model.service->generate(request), relay, [turn](Generation made) {
    return outcome_of(std::move(made.choices.front()), turn);
  });
}

Passage read_passage(const Service& service, quern_string prompt,
                     const quern_generate_options& options) {
  if (options.reasoning || options.tool_choice || options.tools.length > 0 ||
      options.schema.length > 0) {
    fail(Fault::usage, "reasoning, tools and schemas are for a chat, not for a text to continue");
  }
  std::vector<ChatMedia> media;
  for (const quern_media& each : read_structs(options.media, options.media_count, "media")) {
    media.push_back(read_media(each, fmt::format("media[{}]", media.size())));
  }
  return service.passage({}, read_text(prompt, "the prompt"), media);
}

void attach_media(Chat& chat, const quern_message& given, const std::string& name) {
  Message& message = chat.conversation.messages.back();
  for (const quern_media& media : read_structs(given.media, given.media_count, name + ".media")) {
    const std::string own_name = fmt::format("{}.media[{}]", name, message.attachments.size());
    const size_t least = message.attachments.empty() ? 0 : message.attachments.back().offset;
    if (media.offset < least || media.offset > message.content.size()) {
      fail(Fault::usage, "the offset of {} is {}: expected {} to {}", own_name, media.offset, least,
           message.content.size());
    }
    read_text({message.content.data() + least, media.offset - least},
              "the content before " + own_name);
    message.attachments.push_back(
        {chat.media.emplace_back(read_media(media, own_name)).medium, media.offset});
  }
}

void add_message(Chat& chat, const quern_message& given) {
  const std::string name = fmt::format("messages[{}]", chat.conversation.messages.size());
  read_choice(&required(given.role, name + ".role"), name + ".role",
              {"system", "developer", "user", "assistant", "tool"});
  Message& message = chat.conversation.messages.emplace_back(
      Message{.role = given.role,
              .content = read_text(given.content, name),
              .reasoning = read_text(given.reasoning, name),
              .tool_call_id = read_text(given.tool_call_id, name)});
  for (const auto& call : elements(given.tool_calls, given.tool_call_count, name + ".tool_calls")) {
    message.tool_calls.push_back(
        {read_text(call.name, name), read_text(call.arguments, name), read_text(call.id, name)});
  }
  attach_media(chat, given, name);
}

Chat read_chat(std::span<const quern_message> messages, const quern_generate_options& options) {
  if (messages.empty()) fail(Fault::usage, "there are no messages: give at least one");
  if (options.media_count > 0) fail(Fault::usage, "in a chat, media belong to its messages");
  Chat chat;
  for (const quern_message& message : messages) add_message(chat, message);
  Conversation& conversation = chat.conversation;
  if (const auto level =
          read_choice(options.reasoning, "reasoning", {"off", "low", "medium", "high"})) {
    conversation.reasoning = static_cast<Reasoning>(*level);
  }
  if (options.tools.length > 0)
    conversation.tools = parse_tools(read_text(options.tools, "tools"), "tools");
  conversation.tool_use.choice = static_cast<ToolChoice>(
      read_choice(options.tool_choice, "tool_choice", {"auto", "none", "required"}).value_or(0));
  if (options.schema.length > 0)
    conversation.response_format = {.schema = read_text(options.schema, "schema")};
  return chat;
}

Outcome outcome_of_transcript(Transcript transcript) {
  Finish finish = Finish::stop;
  for (const Segment& segment : transcript.segments) {
    if (segment.finish != Finish::stop) finish = segment.finish;
  }
  return {{.finish = finish_of(finish)}, {.answer = std::move(transcript.text)}};
}

}  // namespace
}  // namespace quern::capi

using namespace quern::capi;

quern_status quern_generate(quern_model* model, quern_string prompt,
                            const quern_generate_options* options, quern_job** job) {
  return start_job(model, options, job, [&](const quern_generate_options& own) {
    return start_reply(*model, read_passage(*model->service, prompt, own), 0, own);
  });
}

quern_status quern_chat(quern_model* model, const quern_message* messages, size_t count,
                        const quern_generate_options* options, quern_job** job) {
  return start_job(model, options, job, [&](const quern_generate_options& own) {
    return start_reply(*model, read_chat(read_structs(messages, count, "messages"), own), count,
                       own);
  });
}

quern_status quern_transcribe(quern_model* model, const quern_media* recording,
                              const quern_transcribe_options* options, quern_job** job) {
  return start_job(model, options, job, [&](const quern_transcribe_options& own) {
    const quern_media media = read_struct(&required(recording, "recording"), "recording");
    const quern::TranscriptionRequest request{
        .recording = read_media(media, "the recording").source,
        .language = optional_name(own.language),
        .hint = read_text(own.hint, "hint")};
    const auto relay_text = [](Inbox& inbox, const std::string& text) {
      inbox.post_text(QUERN_EVENT_TEXT, text);
    };
    return start(*model, model->service->transcribe(request), relay_text, outcome_of_transcript);
  });
}
