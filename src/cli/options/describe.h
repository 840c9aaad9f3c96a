// Declares the arguments of each command, which fill its fields as they are parsed.
#pragma once

#include "cli/commands.h"
#include "cli/options/arguments.h"

namespace quern::cli {

void describe(const Arguments& args, RunCommand& run);
void describe(const Arguments& args, ScoreCommand& score);
void describe(const Arguments& args, TranscribeCommand& transcribe);
void describe(const Arguments& args, EmbedCommand& embed);
void describe(const Arguments& args, RerankCommand& rerank);
void describe(const Arguments& args, ImageCommand& image);
void describe(const Arguments& args, TokenizeCommand& tokenize);
void describe(const Arguments& args, InspectCommand& inspect);
void describe(const Arguments& args, VerifyCommand& verify);
void describe(const Arguments& args, BenchCommand& bench);
void describe(const Arguments& args, ServeCommand& serve);
void describe(const Arguments& args, DevicesCommand& devices);
void describe(const Arguments& args, PullCommand& pull);
void describe(const Arguments& args, ListCommand& list);
void describe(const Arguments& args, RemoveCommand& remove);

}  // namespace quern::cli
