// The commands that read or write text.
#include "cli/options/common.h"
#include "cli/options/describe.h"

namespace quern::cli {
namespace {

ToolUse tool_use_of(std::string_view choice) {
  if (choice == "auto") return {};
  if (choice == "none") return {ToolChoice::none};
  return {ToolChoice::required, choice == "required" ? "" : std::string(choice)};
}

}  // namespace

void describe(const Arguments& args, RunCommand& run) {
  add_model(args, run.model);
  args.text("PROMPT", "", "Piped input is added to it. With no input at all, quern chats",
            run.prompt);
  const Option system = args.text("--system", "TEXT", "A system message", run.system);
  const Option tools = args.text(
      "--tools", "FILE", "A JSON list of functions that the model may call", run.tools_file);
  args.value("--tool-choice", "CHOICE", "auto, none, required, or the name of the tool to call",
             [&](FlagValue v) { run.tool_use = tool_use_of(v.text); })
      .needs(tools);
  const Option schema =
      args.text("--schema", "FILE|JSON", "A JSON schema that the answer must meet", run.schema);
  args.flag("--no-strict", "Ignore the schema's keywords that cannot be enforced", run.not_strict)
      .needs(schema);
  const Option reasoning =
      args.value("--reasoning", "LEVEL", "off, low, medium or high", [&](FlagValue v) {
        run.reasoning = static_cast<Reasoning>(v.choice({"off", "low", "medium", "high"}));
      });
  args.flag("--raw", "Continue the prompt as it is, with no chat template", run.raw)
      .excludes(system)
      .excludes(tools)
      .excludes(schema)
      .excludes(reasoning);
  args.value("-n,--max-tokens", "N", "Generate at most N tokens, reasoning included",
             [&](FlagValue v) { run.max_tokens = v.count(1); });
  args.value("--stop", "TEXT", "End the answer before this text; may be repeated",
             [&](FlagValue v) {
               if (v.text.empty()) v.refuse("some text");
               run.stop_strings.emplace_back(v.text);
             });
  add_json(args, run.json);
  add_media(args, run.media, run.model);
  add_sampling(args, "SAMPLING (defaults come from the checkpoint)", run.sampling);
}

void describe(const Arguments& args, ScoreCommand& score) {
  add_model(args, score.model);
  const Option text = args.text("--text", "TEXT", "The text to score", score.input.text);
  const Option file =
      args.text("--file", "FILE", "A file to score; - is standard input", score.input.file)
          .excludes(text);
  args.value("--ids", "1,2,3", "Token ids to score as they are",
             [&](FlagValue v) { score.ids = v.counts(0); })
      .excludes(text)
      .excludes(file);
  args.text("--logits", "FILE", "Write f32 logits, [tokens, vocabulary], as .npy",
            score.logits_file);
  args.value("--chunk", "N", "Tokens in a step (default: 256); 1 takes the decode path",
             [&](FlagValue v) { score.chunk = v.count(1, kLargestChunk); });
  add_json(args, score.json);
  add_media(args, score.media, score.model);
}

void describe(const Arguments& args, TranscribeCommand& transcribe) {
  add_model(args, transcribe.model);
  args.text("FILE", "", "A recording of any length, or a video", transcribe.file).required();
  args.value("--language", "NAME", "What is spoken, such as German (default: the model tells)",
             [&](FlagValue v) {
               if (v.text.empty()) v.refuse("the name of a language");
               transcribe.options.language = v.text;
             });
  args.value("-n,--max-tokens", "N", "The most tokens for a segment of 30 s (default: 512)",
             [&](FlagValue v) { transcribe.options.max_tokens = v.count(1); });
  add_json(args, transcribe.json);
}

void describe(const Arguments& args, TokenizeCommand& tokenize) {
  add_model_name(args, tokenize.model);
  const Option text = args.text("TEXT", "", "The text", tokenize.input.text);
  args.text("--file", "FILE", "A file to tokenize; - is standard input", tokenize.input.file)
      .excludes(text);
  args.flag("--no-special", "Neither add nor parse special tokens", tokenize.no_special);
}

}  // namespace quern::cli
