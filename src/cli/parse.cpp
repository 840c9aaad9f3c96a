// The table of commands. Their arguments are in options/.
#include <algorithm>
#include <memory>

#include "cli/options/completions.h"
#include "cli/options/describe.h"

namespace quern::cli {
namespace {

template <typename Kind>
void add_command(CommandLine& line, const std::string& name, const std::string& help,
                 Command& chosen) {
  const auto command = std::make_shared<Kind>();
  describe(line.add_command(name, help, [command, &chosen] { chosen = *command; }), *command);
}

}  // namespace

Command parse_command(int argc, const char* const* argv) {
  Command chosen;
  CommandLine line;
  add_command<RunCommand>(line, "run", "Answer a prompt, or chat", chosen);
  add_command<ScoreCommand>(line, "score", "Give the perplexity and logits of a text", chosen);
  add_command<EmbedCommand>(line, "embed", "Turn texts and media into vectors", chosen);
  add_command<RerankCommand>(line, "rerank", "Sort documents by their relevance to a query",
                             chosen);
  add_command<ImageCommand>(line, "image", "Make a picture from a prompt", chosen);
  add_command<TranscribeCommand>(line, "transcribe", "Turn speech into text", chosen);
  add_command<ServeCommand>(line, "serve", "Serve models over HTTP, with a web page", chosen);
  add_command<TokenizeCommand>(line, "tokenize", "Give the token ids of a text", chosen);
  add_command<InspectCommand>(line, "inspect", "Describe a model and its memory, or media", chosen);
  add_command<VerifyCommand>(line, "verify", "Check a device against the reference", chosen);
  add_command<BenchCommand>(line, "bench", "Time text, embeddings or pictures", chosen);
  add_command<DevicesCommand>(line, "devices", "List the devices, and which is chosen", chosen);
  add_command<PullCommand>(line, "pull", "Download or update a model from the hub", chosen);
  add_command<ListCommand>(line, "list", "List the downloaded models", chosen);
  add_command<RemoveCommand>(line, "rm", "Remove a downloaded model", chosen);
  line.add_command("completions", "Print a shell's completion script", [] {})
      .value(
          "SHELL", "", "bash, zsh or fish",
          [&](FlagValue shell) { chosen = PrintCommand{completion_script(shell, line.outline())}; })
      .required();
  if (auto text = line.parse(std::span(argv, argc).subspan(std::min(argc, 1)))) {
    return PrintCommand{std::move(*text)};
  }
  return chosen;
}

}  // namespace quern::cli
