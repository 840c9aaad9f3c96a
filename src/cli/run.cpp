#include <chrono>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/answer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/line_editor.h"

namespace quern::cli {
namespace {

Conversation opening_of(const RunCommand& command) {
  Conversation conversation{.reasoning = command.reasoning};
  if (command.system) conversation.messages.push_back({"system", *command.system});
  return conversation;
}

// The argument and any piped input. None means a chat.
std::optional<std::string> text_to_answer(const RunCommand& command) {
  if (is_terminal(StandardStream::input)) return command.prompt;
  if (!command.prompt) {
    std::string piped = read_standard_input();
    if (piped.empty())
      fail(Fault::usage, "no prompt: give one, pipe one in, or chat on a terminal");
    return piped;
  }
  // A caller may leave a pipe open that it never writes to.
  constexpr std::chrono::seconds kPatience(2);
  if (!input_arrives(kPatience)) {
    note(fmt::format("nothing came on standard input in {} s, so the prompt stands alone",
                     kPatience.count()));
    return command.prompt;
  }
  const std::string piped = read_standard_input();
  return *command.prompt + (piped.empty() || command.raw ? "" : "\n\n") + piped;
}

Prompt prompt_for(const std::string& text, const RunCommand& command, Prompter& prompter) {
  if (command.raw) return prompter.raw(text);
  if (!command.system && !command.reasoning && !prompter.can_chat()) {
    note("the model has no chat template, so it continues the prompt as it is");
    return prompter.raw(text);
  }
  Conversation conversation = opening_of(command);
  conversation.messages.push_back({"user", text});
  return prompter.chat(conversation);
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

void take_turn(const std::string& message, Conversation& conversation, Prompter& prompter,
               Answerer& answerer) {
  conversation.messages.push_back({"user", message});
  try {
    const Reply reply = answerer.answer(prompter.chat(conversation));
    conversation.messages.push_back({"assistant", reply.answer, reply.reasoning});
  } catch (const Error& error) {
    if (error.fault() != Fault::context_overflow) throw;
    conversation.messages.pop_back();
    note(fmt::format("{}; /clear starts a new conversation", error.what()));
  }
}

void chat(Network network, Prompter& prompter, const RunCommand& command,
          const ReplyOptions& options) {
  prompter.require_chat();
  Model model = plan_model(std::move(network), command.model);
  Answerer answerer(model, options, command.json);
  print_aside(fmt::format("{} on {}, with a context of {} tokens.\n", command.model.name,
                          device_of(model.backend()), model.context()));
  print_aside("Ctrl-C stops an answer, Ctrl-D leaves, /clear starts over, \\ continues a line.\n");
  Conversation conversation = opening_of(command);
  const InterruptTrap between_turns;
  LineEditor editor;
  for (auto message = editor.read(); message && message != "/exit"; message = editor.read()) {
    if (message == "/clear") {
      conversation = opening_of(command);
    } else if (!message->empty()) {
      take_turn(*message, conversation, prompter, answerer);
    }
  }
}

}  // namespace

void execute(const RunCommand& command) {
  resolve_sampling(command.sampling, {});  // bad usage is refused before any download
  if (command.raw && !command.prompt && is_terminal(StandardStream::input)) {
    fail(Fault::usage, "--raw needs a prompt to continue");
  }
  const auto path = locate(command.model);
  Network network = trace_network(open_checkpoint(path));
  Prompter prompter(path);
  const ReplyOptions options{command.max_tokens,
                             resolve_sampling(command.sampling, prompter.advice()),
                             command.stop_strings};
  if (const auto text = text_to_answer(command)) {
    answer_once(std::move(network), prompt_for(*text, command, prompter), command, options);
  } else {
    chat(std::move(network), prompter, command, options);
  }
}

}  // namespace quern::cli
