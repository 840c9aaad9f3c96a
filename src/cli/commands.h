// Each command's arguments, as parsed, and the function that carries it out. Failures are Errors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/stopwatch.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/pipeline.h"
#include "engine/benchmark.h"
#include "engine/paint_order.h"
#include "engine/score.h"
#include "engine/service/options.h"
#include "engine/transcribe.h"
#include "engine/verify.h"
#include "media/picture_encoding.h"
#include "server/api/api.h"
#include "server/http/access.h"
#include "server/http/limits.h"
#include "text/chat.h"
#include "text/corpus.h"

namespace quern::cli {

/// What every command that loads a model takes.
struct ModelArguments {
  std::string name;
  std::string device = "auto";
  OpenOptions files;
  BackendOptions backend;
  Workload workload;
  std::optional<int> image_tokens;  // the budget of a picture or a frame
  PipelineOptions pipeline;
  std::optional<int> tile;  // of the VAE, in pixels
};

struct MediaFile {
  Medium medium = Medium::image;
  std::string path;
};

/// A text given in place or in a file, where "-" is standard input.
struct TextArguments {
  std::optional<std::string> text;
  std::optional<std::string> file;
};

struct RunCommand {
  ModelArguments model;
  std::optional<std::string> prompt;
  std::vector<MediaFile> media;
  std::optional<std::string> system;
  std::optional<std::string> tools_file;
  ToolUse tool_use;
  std::optional<std::string> schema;  // its text, or its file
  bool not_strict = false;
  std::optional<Reasoning> reasoning;
  std::optional<int> max_tokens;
  SamplingChoices sampling;
  std::vector<std::string> stop_strings;
  bool raw = false;
  bool json = false;
};

struct ScoreCommand {
  ModelArguments model;
  TextArguments input;
  std::vector<TokenId> ids;
  std::vector<MediaFile> media;
  std::optional<std::string> logits_file;
  int chunk = kScoredRows;
  bool json = false;
};

/// A file of texts, where "-" is standard input.
struct CorpusArguments {
  std::optional<std::string> file;
  CorpusOptions options;
};

struct EmbedCommand {
  ModelArguments model;
  std::vector<std::string> texts;
  std::vector<MediaFile> media;
  bool join = false;  // the texts and the media are one input
  CorpusArguments corpus;
  std::optional<std::string> task;
  std::optional<std::string> title;
  std::optional<int> dimensions;
  bool truncate = false;
  std::optional<std::string> out;
};

struct RerankCommand {
  ModelArguments model;
  std::string query;
  std::vector<std::string> documents;
  CorpusArguments corpus;
  std::optional<int> top;
  bool truncate = false;
  bool json = false;
};

struct ImageCommand {
  ModelArguments model;
  PaintRequest request;  // but for the seed and what comes from files
  std::optional<uint64_t> seed;
  std::optional<std::string> noise_file;
  std::optional<std::string> source_file;
  std::optional<std::string> mask_file;
  std::string out;
  PictureFormat format = PictureFormat::png;
  std::optional<int> quality;
  std::optional<std::string> latent_file;
  bool json = false;
};

struct TranscribeCommand {
  ModelArguments model;
  std::string file;
  TranscribeOptions options;
  bool json = false;
};

struct TokenizeCommand {
  std::string model;
  TextArguments input;
  bool no_special = false;
};

struct InspectCommand {
  ModelArguments model;  // its name may be that of a picture, a recording or a video
  std::optional<std::string> dump_file;
  std::optional<PictureSize> size;
  bool json = false;
};

struct VerifyCommand {
  ModelArguments model;
  VerifyOptions options;
  bool json = false;
};

struct BenchCommand {
  ModelArguments model;
  BenchmarkOptions options;
  bool prompt_given = false;
  std::vector<int> streams = {1};
  std::vector<int> depths = {0};
  SamplingChoices sampling;
  std::optional<PictureSize> size;
  std::optional<int> steps;
  bool vision = false;
  bool json = false;
  Stopwatch since_start;  // commands are made as the process starts
};

struct ServeCommand {
  struct Alias {
    std::string name;
    std::optional<std::string> model;  // otherwise the first
  };

  std::vector<std::string> models;
  ModelArguments loading;  // for all of them
  std::vector<Alias> aliases;
  std::string host = "127.0.0.1";
  int port = 8080;
  std::optional<std::string> api_key_file;
  http::Access access;
  http::Limits limits;
  ServiceOptions service;
  api::Options api;
  bool allow_urls = false;
  bool allow_private_urls = false;
  bool no_prefix_cache = false;
  bool quiet = false;
};

struct DevicesCommand {
  bool json = false;
};

struct PullCommand {
  std::string name;
};

struct ListCommand {
  bool json = false;
};

struct RemoveCommand {
  std::string name;
};

/// What --help, --version and `completions` ask for.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<RunCommand, ScoreCommand, TranscribeCommand, EmbedCommand,
                             RerankCommand, ImageCommand, TokenizeCommand, InspectCommand,
                             VerifyCommand, BenchCommand, ServeCommand, DevicesCommand, PullCommand,
                             ListCommand, RemoveCommand, PrintCommand>;

Command parse_command(int argc, const char* const* argv);

void execute(const RunCommand& command);
void execute(const ScoreCommand& command);
void execute(const EmbedCommand& command);
void execute(const RerankCommand& command);
void execute(const ImageCommand& command);
void execute(const TranscribeCommand& command);
void execute(const TokenizeCommand& command);
void execute(const InspectCommand& command);
void execute(const VerifyCommand& command);
void execute(const BenchCommand& command);
void execute(const ServeCommand& command);
void execute(const DevicesCommand& command);
void execute(const PullCommand& command);
void execute(const ListCommand& command);
void execute(const RemoveCommand& command);

}  // namespace quern::cli
