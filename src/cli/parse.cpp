// The whole command line. CLI11 is slow to compile, so only this file includes it.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <memory>
#include <span>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/values.h"

namespace quern::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostStreams = 1024;
constexpr int kLongestContext = 1 << 24;
constexpr int kLargestChunk = 8192;

// CLI11 reads "[[aabb]]" as "[ab]", and drops "++". A zero byte, which no argument can hold, hides
// them from it. It wants the last argument first.
std::vector<std::string> shielded(std::span<const char* const> typed) {
  std::vector<std::string> arguments(typed.rbegin(), typed.rend());
  for (std::string& argument : arguments) {
    if (argument.ends_with("]]") || argument == "++") argument += '\0';
  }
  return arguments;
}

/// Adds a subcommand's arguments. Values reach their readers exactly as they were typed.
class Arguments {
 public:
  explicit Arguments(CLI::App* app, std::string group = "OPTIONS")
      : app_(app), group_(std::move(group)) {}

  Arguments in_group(const std::string& group) const { return Arguments(app_, group); }

  CLI::Option* value(const std::string& names, const std::string& kind, const std::string& help,
                     const std::function<void(FlagValue)>& read) const {
    const std::string flag = names.substr(0, names.find(','));
    const auto on_value = [flag, read](const CLI::results_t& texts) {
      const std::string_view text = texts.back();
      read({flag, text.substr(0, text.find('\0'))});
      return true;
    };
    return app_->add_option(names, on_value, help)
        ->type_name(kind)
        ->group(group_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->trigger_on_parse();
  }

  template <typename Text>
  CLI::Option* text(const std::string& names, const std::string& kind, const std::string& help,
                    Text& target) const {
    return value(names, kind, help,
                 [&target](FlagValue given) { target = std::string(given.text); });
  }

  /// Takes all the remaining positional arguments. CLI11's own lists would split "[a, b]" in two,
  /// so this is a single one that is emptied after each use.
  void rest(const std::string& name, const std::string& help,
            const std::function<void(FlagValue)>& read) const {
    value(name, "", help, [app = app_, name, read](FlagValue given) {
      read(given);
      app->get_option(name)->clear();
    });
  }

  void number(const std::string& names, const std::string& help,
              std::optional<float>& target) const {
    value(names, "X", help, [&target](FlagValue given) { target = given.number(); });
  }

  CLI::Option* flag(const std::string& name, const std::string& help, bool& target) const {
    return app_->add_flag_callback(name, [&target] { target = true; }, help)->group(group_);
  }

 private:
  CLI::App* app_;
  std::string group_;
};

/// Follows an option with the kind of its value, and nothing else.
class PlainFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_expected() == 0 ? "" : " " + option->get_type_name();
  }
};

void add_model_name(const Arguments& args, std::string& name) {
  args.text("MODEL", "", "A folder, a file, or a hub name: owner/name or owner/name:Q4_K_M", name)
      ->required();
}

void add_loading(const Arguments& command, ModelArguments& model) {
  const Arguments args = command.in_group("LOADING");
  args.value("--device", "NAME", "auto (the default), cpu, cuda, vulkan or reference",
             [&](FlagValue v) {
               v.choice({"auto", "cpu", "cuda", "vulkan", "reference"});
               model.device = v.text;
             });
  args.value("--threads", "N", "CPU threads (default: every core)",
             [&](FlagValue v) { model.backend.threads = v.count(1, kMostThreads); });
  args.value("--context", "N",
             "Tokens in a sequence (default: as many as fit, up to the model's own)",
             [&](FlagValue v) { model.workload.context = v.count(1, kLongestContext); });
  args.value("--memory", "SIZE", "Use at most this much of the device's memory, such as 12GB",
             [&](FlagValue v) { model.workload.memory = v.bytes(); });
  args.value("--dtype", "TYPE", "auto (the default) rounds F32 matrices to bf16; f32 keeps them",
             [&](FlagValue v) { model.backend.keep_f32 = v.choice({"auto", "f32"}) == 1; });
  args.value("--quantize", "TYPE", "q8 or q4: pack float weights into 8 or 4 bits as they load",
             [&](FlagValue v) {
               model.files.quantize = v.choice({"q8", "q4"}) == 0 ? Type::q8_0 : Type::q4_0;
             });
  args.text("--mmproj", "FILE", "The towers of a GGUF model (default: the file beside it)",
            model.files.mmproj);
  args.flag("--deterministic", "Give a request the same bits in any batch, cold or cached",
            model.backend.batch_invariant);
}

void add_model(const Arguments& command, ModelArguments& model) {
  add_model_name(command, model.name);
  add_loading(command, model);
}

void add_sampling(const Arguments& command, const std::string& group, SamplingChoices& choices) {
  const Arguments args = command.in_group(group);
  args.number("--temp,--temperature", "0 always takes the likeliest token", choices.temperature);
  args.value("--top-k", "N", "Keep the N likeliest tokens; 0 keeps all",
             [&](FlagValue v) { choices.top_k = v.count(0); });
  args.number("--top-p", "Keep the likeliest tokens up to this total probability", choices.top_p);
  args.number("--min-p", "Drop tokens less likely than this share of the best", choices.min_p);
  args.number("--presence-penalty", "Taken from a generated token's logit, -2 to 2",
              choices.presence_penalty);
  args.number("--frequency-penalty", "The same, for each time that it was generated",
              choices.frequency_penalty);
  args.number("--repetition-penalty", "Divides the logits of all earlier tokens; 1 is none",
              choices.repetition_penalty);
  args.value("--seed", "N", "Makes the draws repeatable",
             [&](FlagValue v) { choices.seed = v.seed(); });
}

void add_image_tokens(const Arguments& args, const std::string& usual, ModelArguments& model) {
  args.value("--image-tokens", "N",
             fmt::format("The most tokens for a picture or frame: {} (default: {})",
                         fmt::join(kTokenBudgets, ", "), usual),
             [&](FlagValue v) {
               model.image_tokens = v.count(1);
               if (std::ranges::count(kTokenBudgets, model.image_tokens) == 0) {
                 v.refuse(fmt::format("one of {}", fmt::join(kTokenBudgets, ", ")));
               }
             });
}

void add_media(const Arguments& command, std::vector<MediaFile>& files, ModelArguments& model,
               const std::string& budgets = "280, and 70 for a frame") {
  const Arguments args = command.in_group("MEDIA (each file option may be repeated)");
  const auto add = [&](const std::string& flag, Medium medium, const std::string& help) {
    args.value(flag, "FILE", help,
               [&files, medium](FlagValue v) { files.push_back({medium, std::string(v.text)}); });
  };
  add("--image", Medium::image, "A picture");
  add("--audio", Medium::audio, "A recording, or the sound of a video");
  add("--video", Medium::video, "Up to 32 frames of a video, without its sound");
  add_image_tokens(args, budgets, model);
}

void add_pipeline(const Arguments& command, ModelArguments& model) {
  const Arguments args = command.in_group("LOADING A PICTURE MODEL");
  args.text("--text-encoder", "PATH", "For a MODEL that is the transformer alone: Qwen3",
            model.pipeline.text_encoder);
  args.text("--vae", "PATH", "The same for the VAE", model.pipeline.vae);
  args.text("--tokenizer", "PATH", "The same for the vocabulary", model.pipeline.tokenizer);
  args.value("--lora", "FILE[:X]", "Merge a LoRA, at strength X (default: 1); may be repeated",
             [&](FlagValue v) { model.pipeline.loras.push_back(v.lora()); });
  args.flag("--fp8", "Multiply in 8-bit floats in the transformer, on a Hopper GPU",
            model.backend.fp8);
  args.value("--tile", "N", "Run the VAE in tiles of N pixels (default: if memory is short)",
             [&](FlagValue v) { model.tile = v.count(1, kLongestSide); });
}

void add_size(const Arguments& args, std::optional<PictureSize>& size) {
  args.value("--size", "WxH", "A picture's sides, in multiples of 16 (default: 1024x1024)",
             [&](FlagValue v) { size = v.size(); });
}

void add_json(const Arguments& args, bool& json) {
  args.flag("--json", "Print the result as JSON, one object a line", json);
}

ToolUse tool_use_of(std::string_view choice) {
  if (choice == "auto") return {};
  if (choice == "none") return {ToolChoice::none};
  return {ToolChoice::required, choice == "required" ? "" : std::string(choice)};
}

void describe(const Arguments& args, RunCommand& run) {
  add_model(args, run.model);
  args.text("PROMPT", "", "Piped input is added to it. With no input at all, quern chats",
            run.prompt);
  auto* system = args.text("--system", "TEXT", "A system message", run.system);
  auto* tools = args.text("--tools", "FILE", "A JSON list of functions that the model may call",
                          run.tools_file);
  args.value("--tool-choice", "CHOICE", "auto, none, required, or the name of the tool to call",
             [&](FlagValue v) { run.tool_use = tool_use_of(v.text); })
      ->needs(tools);
  auto* schema =
      args.text("--schema", "FILE|JSON", "A JSON schema that the answer must meet", run.schema);
  args.flag("--no-strict", "Ignore the schema's keywords that cannot be enforced", run.not_strict)
      ->needs(schema);
  auto* reasoning =
      args.value("--reasoning", "LEVEL", "off, low, medium or high", [&](FlagValue v) {
        run.reasoning = static_cast<Reasoning>(v.choice({"off", "low", "medium", "high"}));
      });
  args.flag("--raw", "Continue the prompt as it is, with no chat template", run.raw)
      ->excludes(system)
      ->excludes(tools)
      ->excludes(schema)
      ->excludes(reasoning);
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
  auto* text = args.text("--text", "TEXT", "The text to score", score.input.text);
  auto* file = args.text("--file", "FILE", "A file to score; - is standard input", score.input.file)
                   ->excludes(text);
  args.value("--ids", "1,2,3", "Token ids to score as they are",
             [&](FlagValue v) { score.ids = v.counts(0); })
      ->excludes(text)
      ->excludes(file);
  args.text("--logits", "FILE", "Write f32 logits, [tokens, vocabulary], as .npy",
            score.logits_file);
  args.value("--chunk", "N", "Tokens in a step (default: 256); 1 takes the decode path",
             [&](FlagValue v) { score.chunk = v.count(1, kLargestChunk); });
  add_json(args, score.json);
  add_media(args, score.media, score.model);
}

void describe(const Arguments& args, TranscribeCommand& transcribe) {
  add_model(args, transcribe.model);
  args.text("FILE", "", "A recording of any length, or a video", transcribe.file)->required();
  args.value("--language", "NAME", "What is spoken, such as German (default: the model tells)",
             [&](FlagValue v) {
               if (v.text.empty()) v.refuse("the name of a language");
               transcribe.options.language = v.text;
             });
  args.value("-n,--max-tokens", "N", "The most tokens for a segment of 30 s (default: 512)",
             [&](FlagValue v) { transcribe.options.max_tokens = v.count(1); });
  add_json(args, transcribe.json);
}

void add_corpus(const Arguments& command, CorpusArguments& corpus) {
  const Arguments args = command.in_group("A FILE OF TEXTS");
  auto* file = args.text("--file", "FILE", "Lines of text, JSON Lines or CSV; - is standard input",
                         corpus.file);
  args.text("--column", "NAME", "The CSV column or JSON key with the text (default: text)",
            corpus.options.column)
      ->needs(file);
  args.value("--format", "NAME", "lines, jsonl or csv (default: by the file's name)",
             [&](FlagValue v) {
               corpus.options.format =
                   static_cast<CorpusFormat>(v.choice({"lines", "jsonl", "csv"}));
             })
      ->needs(file);
}

void describe(const Arguments& args, EmbedCommand& embed) {
  add_model(args, embed.model);
  args.rest("TEXT", "Any number of texts, each of which gives a vector",
            [&](FlagValue v) { embed.texts.emplace_back(v.text); });
  args.text("--task", "NAME", "Put the model's prompt for query, document or another task first",
            embed.task);
  args.text("--title", "TEXT", "The documents' title, if the prompt has a place for one",
            embed.title);
  args.value("--dim", "N", "Keep the first N numbers of each vector",
             [&](FlagValue v) { embed.dimensions = v.count(1); });
  args.flag("--truncate", "Cut a text that is too long, instead of failing", embed.truncate);
  args.value("--out,-o", "FILE", "A .npy or .jsonl file (default: JSON Lines on standard output)",
             [&](FlagValue v) {
               if (!v.text.ends_with(".npy") && !v.text.ends_with(".jsonl")) {
                 v.refuse("a name that ends in .npy or .jsonl");
               }
               embed.out = v.text;
             });
  args.flag("--join", "Make one input of all the texts, and then all the media", embed.join);
  add_corpus(args, embed.corpus);
  add_media(args, embed.media, embed.model, "280, and the model's for a frame");
}

void describe(const Arguments& args, RerankCommand& rerank) {
  add_model(args, rerank.model);
  args.text("QUERY", "", "What is searched for", rerank.query)->required();
  args.rest("DOCUMENT", "Any number of texts to rank",
            [&](FlagValue v) { rerank.documents.emplace_back(v.text); });
  args.value("--top", "N", "Show only the best N", [&](FlagValue v) { rerank.top = v.count(1); });
  args.flag("--truncate", "Cut what is too long, instead of failing", rerank.truncate);
  add_json(args, rerank.json);
  add_corpus(args, rerank.corpus);
}

void add_paint_sampling(const Arguments& command, ImageCommand& image) {
  const Arguments args = command.in_group("SAMPLING");
  PaintRequest& request = image.request;
  args.value("--steps", "N", "Denoising steps (default: 8 for Turbo, 28 for the base model)",
             [&](FlagValue v) { request.steps = v.count(1, kMostPaintSteps); });
  auto* seed = args.value("--seed", "N", "Makes the noise repeatable, on any device",
                          [&](FlagValue v) { image.seed = v.seed(); });
  args.text("--noise", "FILE", "The starting noise as .npy, [16, H/8, W/8]", image.noise_file)
      ->excludes(seed);
  args.number("--guidance", "The CFG scale less 1 (default: 0 for Turbo, 4 for the base model)",
              request.guidance);
  args.text("--negative-prompt,--negative", "TEXT", "What guidance steers away from",
            request.negative_prompt);
  args.number("--guidance-limit", "Keep a guided step within X times the plain one's length",
              request.guidance_limit);
  args.number("--guidance-until", "Stop guiding once this share of the noise is gone",
              request.guidance_until);
  args.number("--shift", "Spend more steps at high noise (default: the model's)", request.shift);
}

void describe(const Arguments& args, ImageCommand& image) {
  add_model(args, image.model);
  args.text("PROMPT", "", "What to show", image.request.prompt)->required();
  args.value("-o,--out", "FILE", "A .png, .jpg or .webp file; several pictures are numbered",
             [&](FlagValue v) {
               image.out = v.text;
               const auto format =
                   picture_format_named(std::filesystem::path(v.text).extension().string());
               if (!format) v.refuse("a name that ends in .png, .jpg or .webp");
               image.format = *format;
             })
      ->required();
  add_size(args, image.request.size);
  args.value("-n,--count", "N", "Make N pictures, each from the next seed",
             [&](FlagValue v) { image.request.count = v.count(1, kMostPaintings); });
  args.value("--quality", "N", "Of JPEG and WebP, 0 to 100 (default: 92)",
             [&](FlagValue v) { image.quality = v.count(0, 100); });
  args.text("--latent", "FILE", "Also write the final latent as .npy", image.latent_file);
  add_json(args, image.json);
  add_paint_sampling(args, image);
  const Arguments edit = args.in_group("STARTING FROM A PICTURE");
  edit.text("--image", "FILE", "The picture, whose size is then the default", image.source_file);
  edit.text("--mask", "FILE", "White where it is to be painted over", image.mask_file);
  edit.number("--strength", "The share of the steps to take (default: 0.6, and 1 with a mask)",
              image.request.strength);
  add_pipeline(args, image.model);
}

void describe(const Arguments& args, TokenizeCommand& tokenize) {
  add_model_name(args, tokenize.model);
  auto* text = args.text("TEXT", "", "The text", tokenize.input.text);
  args.text("--file", "FILE", "A file to tokenize; - is standard input", tokenize.input.file)
      ->excludes(text);
  args.flag("--no-special", "Neither add nor parse special tokens", tokenize.no_special);
}

void describe(const Arguments& args, InspectCommand& inspect) {
  add_model(args, inspect.model);
  args.text("--dump", "FILE",
            "For media in place of MODEL: write its pixels, samples or frames as .npy",
            inspect.dump_file);
  add_image_tokens(args, "280", inspect.model);
  add_size(args, inspect.size);
  add_json(args, inspect.json);
  add_pipeline(args, inspect.model);
}

void describe(const Arguments& args, VerifyCommand& verify) {
  add_model(args, verify.model);
  args.value("--prompt", "N", "Tokens in the prompt step (default: 144)",
             [&](FlagValue v) { verify.options.prompt_tokens = v.count(1, kLargestChunk); });
  args.value("--tolerance", "X", "The largest relative error of a row (default: 0.05)",
             [&](FlagValue v) {
               verify.options.tolerance = v.number();
               if (verify.options.tolerance < 0) v.refuse("0 or more");
             });
  add_image_tokens(args, "70", verify.model);
  add_json(args, verify.json);
  add_pipeline(args, verify.model);
}

void describe(const Arguments& args, BenchCommand& bench) {
  add_model(args, bench.model);
  args.value(
      "--prompt", "N",
      "Tokens to prefill, or in a text to embed (default: 512) or paint (128); 0 skips prefill",
      [&](FlagValue v) {
        bench.options.prompt_tokens = v.count(0, kLongestContext);
        bench.prompt_given = true;
      });
  args.value("--gen", "N", "Steps to decode (default: 128); 0 skips decode",
             [&](FlagValue v) { bench.options.decode_steps = v.count(0, kLongestContext); });
  args.value("--depth", "N,...", "Tokens in each stream before it decodes (default: 0)",
             [&](FlagValue v) { bench.depths = v.counts(0, kLongestContext); });
  args.value("--streams", "N,...", "Streams that decode together, or texts to embed (default: 1)",
             [&](FlagValue v) { bench.streams = v.counts(1, kMostStreams); });
  args.value("--runs", "N", "Runs to take the median of, after a warm-up (default: 5)",
             [&](FlagValue v) { bench.options.runs = v.count(1); });
  args.flag("--vision", "Time the vision tower on one picture instead", bench.vision);
  add_image_tokens(args, "280", bench.model);
  add_size(args, bench.size);
  args.value("--steps", "N", "Denoising steps in a picture (default: 8)",
             [&](FlagValue v) { bench.steps = v.count(1, kMostPaintSteps); });
  args.flag("--profile", "Also time each kernel of a prefill and a decode step",
            bench.options.profile);
  add_json(args, bench.json);
  add_sampling(args, "SAMPLING (default: temperature 1, nothing else)", bench.sampling);
  add_pipeline(args, bench.model);
}

void add_access(const Arguments& args, ServeCommand& serve) {
  args.value("--api-key", "KEY", "Clients must send this (default: QUERN_API_KEY, if it is set)",
             [&](FlagValue v) {
               if (v.text.empty()) v.refuse("a key");
               serve.access.api_key = v.text;
             });
  args.text("--api-key-file", "FILE", "The same, out of sight of other users", serve.api_key_file)
      ->excludes("--api-key");
  args.value("--allow-host", "NAME", "Another name that clients reach the server by, or *",
             [&](FlagValue v) { serve.access.hosts.emplace_back(v.text); });
  args.value("--allow-origin", "URL", "A site whose pages may call the server, or *",
             [&](FlagValue v) {
               if (v.text != "*" && (std::ranges::count(v.text, '/') != 2)) {
                 v.refuse("* or an origin such as http://localhost:3000, with no path");
               }
               serve.access.origins.emplace_back(v.text);
             });
  args.flag("--allow-urls", "Fetch the media that requests name by URL", serve.api.allow_urls);
  args.value("--allow-files", "FOLDER", "Read the media that requests name within this folder",
             [&](FlagValue v) { serve.api.allow_files.emplace_back(v.text); });
}

void add_limits(const Arguments& args, ServeCommand& serve) {
  args.value("--streams", "N", "Replies that each model writes at once (default: 64)",
             [&](FlagValue v) { serve.service.streams = v.count(1, kMostStreams); });
  args.value("--queue", "N", "Further requests that may wait for each model (default: 256)",
             [&](FlagValue v) { serve.service.queue = v.count(0); });
  args.value("--max-body", "SIZE", "The largest request (default: 64MB)",
             [&](FlagValue v) { serve.limits.body_bytes = v.bytes(); });
  args.value("--max-audio", "SECONDS", "The longest recording to transcribe (default: 1800)",
             [&](FlagValue v) { serve.service.audio_seconds = v.count(1); });
  args.value("--max-connections", "N", "Open at once (default: 512)",
             [&](FlagValue v) { serve.limits.connections = v.count(1); });
  args.value("--drain", "SECONDS", "For requests to end after SIGTERM or Ctrl-C (default: 30)",
             [&](FlagValue v) { serve.limits.drain = std::chrono::seconds(v.count(0)); });
}

void describe(const Arguments& args, ServeCommand& serve) {
  constexpr int kLastPort = 65535;
  args.rest("MODEL", "One or more, of any kind: folders, files or hub names",
            [&](FlagValue v) { serve.models.emplace_back(v.text); });
  args.text("--host", "ADDRESS", "Where to listen (default: 127.0.0.1)", serve.host);
  args.value("--port", "N", "0 takes any that is free (default: 8080)",
             [&](FlagValue v) { serve.port = v.count(0, kLastPort); });
  args.value("--alias", "NAME[=MODEL]",
             "Another name for a model, by default the first; a final * matches any ending",
             [&](FlagValue v) {
               const size_t equals = v.text.find('=');
               if (equals == 0 || v.text.empty()) v.refuse("NAME or NAME=MODEL");
               serve.aliases.push_back({std::string(v.text.substr(0, equals))});
               if (equals < v.text.size()) serve.aliases.back().model = v.text.substr(equals + 1);
             });
  args.flag("--no-prefix-cache", "Compute every prompt from its start", serve.no_prefix_cache);
  args.flag("--quiet", "Log no line for each request", serve.quiet);
  add_image_tokens(args, "280", serve.loading);
  add_loading(args, serve.loading);
  add_pipeline(args, serve.loading);
  add_access(args.in_group("ACCESS"), serve);
  add_limits(args.in_group("LIMITS"), serve);
}

void describe(const Arguments& args, PullCommand& pull) {
  args.text("NAME", "", "owner/name or owner/name:Q4_K_M", pull.name)->required();
}

void describe(const Arguments& args, ListCommand& list) {
  add_json(args, list.json);
}

void describe(const Arguments& args, RemoveCommand& remove) {
  args.text("NAME", "", "As `quern list` shows it", remove.name)->required();
}

template <typename Kind>
void add_command(CLI::App& app, const std::string& name, const std::string& help, Command& chosen) {
  const auto command = std::make_shared<Kind>();
  CLI::App* subcommand = app.add_subcommand(name, help);
  describe(Arguments(subcommand), *command);
  subcommand->callback([command, &chosen] { chosen = *command; });
}

}  // namespace

Command parse_command(int argc, const char* const* argv) {
  Command chosen;
  CLI::App app("Runs open models from their files as published.", "quern");
  app.set_version_flag("--version", "quern " QUERN_VERSION);
  app.formatter(std::make_shared<PlainFormatter>());
  app.require_subcommand(0, 1);
  add_command<RunCommand>(app, "run", "Answer a prompt, or chat", chosen);
  add_command<ScoreCommand>(app, "score", "Give the perplexity and logits of a text", chosen);
  add_command<EmbedCommand>(app, "embed", "Turn texts and media into vectors", chosen);
  add_command<RerankCommand>(app, "rerank", "Sort documents by their relevance to a query", chosen);
  add_command<ImageCommand>(app, "image", "Make a picture from a prompt", chosen);
  add_command<TranscribeCommand>(app, "transcribe", "Turn speech into text", chosen);
  add_command<ServeCommand>(app, "serve", "Serve models over HTTP, with a web page", chosen);
  add_command<TokenizeCommand>(app, "tokenize", "Give the token ids of a text", chosen);
  add_command<InspectCommand>(app, "inspect", "Describe a model and its memory, or media", chosen);
  add_command<VerifyCommand>(app, "verify", "Check a device against the reference", chosen);
  add_command<BenchCommand>(app, "bench", "Time text, embeddings or pictures", chosen);
  add_command<PullCommand>(app, "pull", "Download or update a model from the hub", chosen);
  add_command<ListCommand>(app, "list", "List the downloaded models", chosen);
  add_command<RemoveCommand>(app, "rm", "Remove a downloaded model", chosen);
  app.footer("`quern COMMAND --help` lists a command's options.");
  try {
    app.parse(shielded(std::span(argv, argc).subspan(std::min(argc, 1))));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion&) {
    return PrintCommand{app.version() + "\n"};
  } catch (const CLI::ParseError& error) {
    for (const CLI::App* begun : app.get_subcommands()) {
      fail(Fault::usage, "{}: see `quern {} --help`", error.what(), begun->get_name());
    }
  }
  if (app.get_subcommands().empty()) {
    fail(Fault::usage, "expected a command, as in `quern run MODEL PROMPT`{}: see `quern --help`",
         argc > 1 ? fmt::format(", not '{}'", argv[1]) : "");
  }
  return chosen;
}

}  // namespace quern::cli
