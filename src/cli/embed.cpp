#include <fmt/ranges.h>

#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/terminal.h"
#include "base/threads.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
#include "cli/media_inputs.h"
#include "cli/vector_output.h"
#include "engine/corpus_embedding.h"

namespace quern::cli {
namespace {

int threads_of(const EmbedCommand& command) {
  return command.model.backend.threads > 0 ? command.model.backend.threads : default_thread_count();
}

/// One command's model and output. Ctrl-C leaves no file behind, not even a draft.
class Embedding {
 public:
  explicit Embedding(const EmbedCommand& command, const Senses& senses = {})
      : embedder_(plan_embedder(command.model, senses)),
        dimensions_(embedder_->dimensions(command.dimensions)),
        job_{.prompt = embedder_->prompt(command.task, command.title),
             .overflow = command.truncate ? Overflow::truncate : Overflow::refuse,
             .dimensions = dimensions_,
             .threads = threads_of(command)},
        output_(open_vector_output(command.out, dimensions_, job_.threads)) {}

  /// The texts, and then the media.
  void embed_each(const std::vector<std::string>& texts, const MediaInputs& media) {
    for (const std::string& text : texts) add(fmt::format("text {}", inputs_.size() + 1), {text});
    for (const MediaInputs::Input& input : media.inputs()) add(input.source.name(), {read(input)});
    embed_added();
  }

  void embed_joined(const std::vector<std::string>& texts, const MediaInputs& media) {
    std::vector<InputPart> parts{fmt::to_string(fmt::join(texts, " "))};
    for (const MediaInputs::Input& input : media.inputs()) parts.emplace_back(read(input));
    add("the joined input", parts);
    embed_added();
  }

  void embed(CorpusReader& corpus) {
    embedder_->tokenizer();
    embedder_->encoder().load(progress());
    const Stopwatch stopwatch;
    const CorpusTotals totals = embed_corpus(
        *embedder_, corpus, job_, std::bind_front(&VectorOutput::write, output_.get()), progress());
    commit();
    report(corpus, totals, stopwatch.seconds());
  }

 private:
  MediaItem read(const MediaInputs::Input& input) const {
    MediaItem item = embedder_->read(input.source, input.medium);
    note_clips(item);
    return item;
  }

  void add(const std::string& name, const std::vector<InputPart>& parts) {
    embedder_->tokenizer();  // its errors are no input's
    names_.push_back(name);
    inputs_.push_back(naming(
        name, [&] { return embedder_->compose(parts, job_.prompt, job_.overflow, progress()); }));
  }

  void embed_added() {
    embedder_->encoder().load(progress());
    std::vector<float> vectors(inputs_.size() * dimensions_);
    embedder_->embed(inputs_, vectors, {.dimensions = dimensions_, .name_of = [&](size_t index) {
                                          return names_[index];
                                        }});
    output_->write(vectors, {});
    commit();
  }

  Progress progress() {
    return [this, bar = progress_bar()](std::string_view what, int64_t done, int64_t total) {
      check_interrupt();
      bar(what, done, total);
    };
  }

  void check_interrupt() {
    if (interrupts_.take()) fail(Fault::cancelled, "interrupted");
  }

  // Ctrl-C also ends a program that feeds this one, and then the input only seems complete.
  void commit() {
    check_interrupt();
    output_->commit();
  }

  void report(const CorpusReader& corpus, const CorpusTotals& totals, double seconds) const {
    for (const std::string& line : corpus.notes()) note(line);
    if (job_.overflow == Overflow::truncate && totals.full_rows.count > 0) {
      note(corpus.note_on(totals.full_rows,
                          fmt::format("ends at the limit of {} tokens", embedder_->limit())));
    }
    print_aside(fmt::format("[{} row{}, {} tokens in {:.2f} s at {:.0f} tok/s; {}]\n", totals.rows,
                            totals.rows == 1 ? "" : "s", totals.tokens, seconds,
                            static_cast<double>(totals.tokens) / seconds,
                            device_of(embedder_->backend())));
  }

  std::unique_ptr<Embedder> embedder_;
  int dimensions_;
  CorpusJob job_;
  InterruptTrap interrupts_;
  std::unique_ptr<VectorOutput> output_;
  std::vector<Sequence> inputs_;  // those of the command line
  std::vector<std::string> names_;
};

}  // namespace

void execute(const EmbedCommand& command) {
  const std::optional<std::string>& path = command.corpus.file;
  const bool has_inputs = !command.texts.empty() || !command.media.empty();
  if (!path) {
    if (!has_inputs) {
      fail(Fault::usage, "embed needs a TEXT or --file, or media; `--file -` reads standard input");
    }
    const MediaInputs media(command.media);
    Embedding embedding(command, media.senses());
    if (command.join) return embedding.embed_joined(command.texts, media);
    return embedding.embed_each(command.texts, media);
  }
  if (has_inputs || command.join) {
    fail(Fault::usage,
         "give either texts or --file, not both; --file takes no media and no --join");
  }
  std::error_code ignored;
  if (command.out && std::filesystem::equivalent(*path, *command.out, ignored)) {
    fail(Fault::usage, "--out {} would replace the corpus itself", *command.out);
  }
  InputFile file(*path);
  CorpusReader corpus(file, command.corpus.options);
  Embedding(command).embed(corpus);
}

}  // namespace quern::cli
