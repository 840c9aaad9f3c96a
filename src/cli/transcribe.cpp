#include "engine/transcribe.h"

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "text/json_writer.h"

namespace quern::cli {
namespace {

void print_json(const std::vector<Segment>& segments, double seconds, const Model& model) {
  std::string text;
  std::vector<JsonObject> objects;
  for (const Segment& segment : segments) {
    text += (text.empty() || segment.text.empty() ? "" : " ") + segment.text;
    objects.emplace_back()
        .add("start", segment.start)
        .add("end", segment.end)
        .add("text", segment.text)
        .add("finish_reason", to_string(segment.finish));
  }
  JsonObject json;
  json.add("text", text)
      .add("duration", segments.back().end)
      .add("segments", objects)
      .add("seconds", seconds);
  add_device(json, model.backend());
  print_line(json.text());
}

void note_if_cut(const Segment& segment) {
  if (segment.finish != Finish::length && segment.finish != Finish::context_full) return;
  note(fmt::format("the text from {:.1f} s to {:.1f} s is unfinished: raise {}", segment.start,
                   segment.end, segment.finish == Finish::length ? "-n" : "--context"));
}

}  // namespace

void execute(const TranscribeCommand& command) {
  const MediaSource recording(command.file);
  recording.format();  // a wrong file is refused before any download
  ModelArguments arguments = command.model;
  arguments.workload.longest = command.options.longest_sequence();
  const auto path = locate(arguments, Need::checkpoint);
  const Checkpoint checkpoint = open_checkpoint(path, arguments.files);
  Network network = trace_network(checkpoint);
  network.towers = trace_towers(checkpoint, {.hearing = true});
  Prompter prompter(path);
  Model model = plan_model(std::move(network), arguments);

  const Stopwatch stopwatch;
  InterruptTrap interrupts;
  std::vector<Segment> segments;
  const auto on_text = [&](std::string_view text) {
    if (!command.json) print(text);
    return !interrupts.take();
  };
  const auto on_segment = [&](const Segment& segment) {
    if (!command.json && !segment.text.empty() && !segment.text.ends_with('\n')) print("\n");
    note_if_cut(segment);
    segments.push_back(segment);
  };
  transcribe(model, prompter, recording, command.options, {on_text, on_segment}, progress_bar());
  if (command.json) print_json(segments, stopwatch.seconds(), model);
  if (segments.back().finish == Finish::cancelled) fail(Fault::cancelled, "interrupted");
}

}  // namespace quern::cli
