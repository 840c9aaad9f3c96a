#include <chrono>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/answer.h"
#include "cli/chat.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/media_inputs.h"

namespace quern::cli {
namespace {

// The argument and any piped input. None means a chat.
std::optional<std::string> text_to_answer(const RunCommand& command) {
  // Media need no words: a recording may be the whole question.
  std::optional<std::string> prompt =
      command.media.empty() ? command.prompt : command.prompt.value_or("");
  if (is_terminal(StandardStream::input)) return prompt;
  if (!prompt) {
    std::string piped = read_document("-");
    if (piped.empty())
      fail(Fault::usage, "no prompt: give one, pipe one in, or chat on a terminal");
    return piped;
  }
  // A caller may leave a pipe open that it never writes to.
  constexpr std::chrono::seconds kPatience(2);
  if (!input_arrives(kPatience)) {
    note(fmt::format("nothing came on standard input in {} s, so the prompt stands alone",
                     kPatience.count()));
    return prompt;
  }
  const std::string piped = read_document("-");
  return *prompt + (prompt->empty() || piped.empty() || command.raw ? "" : "\n\n") + piped;
}

// A schema is an object, and a file's name hardly begins as one does.
std::string schema_text(const std::string& argument) {
  const size_t first = argument.find_first_not_of(" \t\r\n");
  if (first != std::string::npos && argument[first] == '{') return argument;
  return read_document(argument);
}

// The conversation before its first user message.
Conversation opening_of(const RunCommand& command) {
  Conversation opening{.reasoning = command.reasoning, .tool_use = command.tool_use};
  if (command.system) opening.messages.push_back({"system", *command.system});
  if (command.tools_file) {
    opening.tools = parse_tools(read_document(*command.tools_file), *command.tools_file);
  }
  if (command.schema) opening.response_format = {schema_text(*command.schema), !command.not_strict};
  return opening;
}

Prompt prompt_for(const std::string& text, const std::vector<MediaItem>& media,
                  Conversation conversation, const RunCommand& command, Prompter& prompter) {
  if (command.raw) return prompter.raw(text, media);
  const bool needs_chat =
      command.system || command.reasoning || command.tools_file || command.schema;
  if (!needs_chat && !prompter.can_chat()) {
    note("the model has no chat template, so it continues the prompt as it is");
    return prompter.raw(text, media);
  }
  conversation.messages.push_back(user_message(text, media));
  return prompter.chat(conversation, media);
}

void answer_once(Network network, const Prompt& prompt, const RunCommand& command,
                 const ReplyOptions& options) {
  ModelArguments arguments = command.model;
  if (options.max_tokens)
    arguments.workload.longest = std::ssize(prompt.tokens) + *options.max_tokens;
  Model model = plan_model(std::move(network), arguments);
  check_request(request_for(prompt, options), model.context(), model.vocabulary());
  if (Answerer(model, options, command.json).answer(prompt).finish == Finish::cancelled) {
    fail(Fault::cancelled, "interrupted");
  }
}

}  // namespace

void execute(const RunCommand& command) {
  resolve_sampling(command.sampling, {});  // bad usage is refused before any download
  if (!command.prompt && command.media.empty() && is_terminal(StandardStream::input)) {
    if (command.raw) fail(Fault::usage, "--raw needs a prompt to continue");
    if (command.tools_file)
      fail(Fault::usage, "--tools needs a prompt: a chat cannot answer calls");
  }
  const Conversation opening = opening_of(command);
  const MediaInputs media(command.media);
  const auto path = locate(command.model, Need::checkpoint);
  const Checkpoint checkpoint = open_checkpoint(path, command.model.files);
  Network network = trace_network(checkpoint);
  network.towers = towers_for(checkpoint, media.senses(), command.model);
  Prompter prompter(path);
  const ReplyOptions options{command.max_tokens,
                             resolve_sampling(command.sampling, prompter.advice()),
                             command.stop_strings};
  if (const auto text = text_to_answer(command)) {
    const Prompt prompt =
        prompt_for(*text, media.read(network, command.model), opening, command, prompter);
    answer_once(std::move(network), prompt, command, options);
  } else {
    prompter.require_chat();
    Model model = plan_with_towers(checkpoint, network, command.model);
    chat(model, prompter, opening, command, options);
  }
}

}  // namespace quern::cli
