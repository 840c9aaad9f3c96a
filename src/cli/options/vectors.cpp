// The commands that embed and rank.
#include "cli/options/common.h"
#include "cli/options/describe.h"

namespace quern::cli {
namespace {

void add_corpus(const Arguments& command, CorpusArguments& corpus) {
  const Arguments args = command.in_group("A FILE OF TEXTS");
  const Option file = args.text(
      "--file", "FILE", "Lines of text, JSON Lines or CSV; - is standard input", corpus.file);
  args.text("--column", "NAME", "The CSV column or JSON key with the text (default: text)",
            corpus.options.column)
      .needs(file);
  args.value("--format", "NAME", "lines, jsonl or csv (default: by the file's name)",
             [&](FlagValue v) {
               corpus.options.format =
                   static_cast<CorpusFormat>(v.choice({"lines", "jsonl", "csv"}));
             })
      .needs(file);
}

}  // namespace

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
  args.text("QUERY", "", "What is searched for", rerank.query).required();
  args.rest("DOCUMENT", "Any number of texts to rank",
            [&](FlagValue v) { rerank.documents.emplace_back(v.text); });
  args.value("--top", "N", "Show only the best N", [&](FlagValue v) { rerank.top = v.count(1); });
  args.flag("--truncate", "Cut what is too long, instead of failing", rerank.truncate);
  add_json(args, rerank.json);
  add_corpus(args, rerank.corpus);
}

}  // namespace quern::cli
