#include "engine/score.h"

#include <optional>
#include <string>

#include "base/error.h"
#include "base/npy_writer.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/media_inputs.h"
#include "engine/prompter.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

Score score_to_file(Model& model, const Prompt& prompt, const std::string& path) {
  InterruptTrap interrupts;  // so that no draft of the file stays behind
  const Progress bar = progress_bar();
  NpyWriter<float> file(path, {model.vocabulary()}, std::ssize(prompt.tokens));
  const Score result = score(
      model, prompt.tokens, [&](std::span<const float> rows) { file.write(rows); },
      [&](std::string_view what, int64_t done, int64_t total) {
        if (interrupts.take()) fail(Fault::cancelled, "interrupted");
        bar(what, done, total);
      },
      prompt.media);
  file.commit();
  return result;
}

void report(const Score& result, size_t tokens, const Model& model, bool json) {
  if (json) {
    JsonObject object;
    object.add("perplexity", result.perplexity())
        .add("log_likelihood", result.log_likelihood)
        .add("tokens", tokens);
    add_device(object, model.backend());
    print_line(object.text());
  } else if (result.predicted > 0) {
    print_line(fmt::format("perplexity {:.4f} over {} tokens", result.perplexity(), tokens));
  } else {
    note("one token has no perplexity, since the first is never predicted");
  }
}

}  // namespace

void execute(const ScoreCommand& command) {
  std::optional<std::string> text;
  if (command.ids.empty())
    text = read_exact_text(command.input, "score needs --text, --file or --ids");
  const MediaInputs inputs(command.media);
  const auto path = locate(command.model, Need::checkpoint);
  const Checkpoint checkpoint = open_checkpoint(path, command.model.files);
  Network network = trace_network(checkpoint);
  network.towers = towers_for(checkpoint, inputs.senses(), command.model);
  const std::vector<MediaItem> media = inputs.read(network, command.model);
  const Prompt prompt =
      text ? Prompter(path).raw(*text, media)
           : Prompt{.tokens = command.ids, .media = find_placements(command.ids, media)};

  ModelArguments arguments = command.model;
  arguments.workload.scored_rows = command.chunk;
  arguments.workload.longest = std::ssize(prompt.tokens);
  Model model = plan_model(std::move(network), arguments);
  const Score result = command.logits_file
                           ? score_to_file(model, prompt, *command.logits_file)
                           : score(model, prompt.tokens, {}, progress_bar(), prompt.media);
  report(result, prompt.tokens.size(), model, command.json);
}

}  // namespace quern::cli
