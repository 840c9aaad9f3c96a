#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/terminal.h"
#include "base/threads.h"
#include "cli/console.h"
#include "cli/embedding.h"
#include "cli/inputs.h"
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
  explicit Embedding(const EmbedCommand& command)
      : embedder_(plan_embedder(locate(command.model), command.model)),
        dimensions_(embedder_->dimensions(command.dimensions)),
        job_{.prompt = embedder_->prompt(command.task, command.title),
             .overflow = command.truncate ? Overflow::truncate : Overflow::refuse,
             .dimensions = dimensions_,
             .threads = threads_of(command)},
        output_(open_vector_output(command.out, dimensions_, job_.threads)) {}

  void embed(const std::vector<std::string>& texts) {
    const auto name_of = [](size_t index) { return fmt::format("text {}", index + 1); };
    embedder_->tokenizer();  // its errors are no text's
    std::vector<Sequence> inputs;
    inputs.reserve(texts.size());
    for (const std::string& text : texts) {
      inputs.push_back(naming(name_of(inputs.size()), [&] {
        return embedder_->tokenize(text, job_.prompt, job_.overflow);
      }));
    }
    embedder_->encoder().load(progress());
    std::vector<float> vectors(inputs.size() * dimensions_);
    embedder_->embed(inputs, vectors, {.dimensions = dimensions_, .name_of = name_of});
    output_->write(vectors, {});
    commit();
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
    print_aside(fmt::format("[{} rows, {} tokens in {:.2f} s at {:.0f} tok/s; {}]\n", totals.rows,
                            totals.tokens, seconds, static_cast<double>(totals.tokens) / seconds,
                            device_of(embedder_->backend())));
  }

  std::unique_ptr<Embedder> embedder_;
  int dimensions_;
  CorpusJob job_;
  InterruptTrap interrupts_;
  std::unique_ptr<VectorOutput> output_;
};

}  // namespace

void execute(const EmbedCommand& command) {
  const std::optional<std::string>& path = command.corpus.file;
  if (!path) {
    if (command.texts.empty())
      fail(Fault::usage, "embed needs a TEXT or --file; `--file -` reads standard input");
    return Embedding(command).embed(command.texts);
  }
  if (!command.texts.empty()) fail(Fault::usage, "give either texts or --file, not both");
  std::error_code ignored;
  if (command.out && std::filesystem::equivalent(*path, *command.out, ignored)) {
    fail(Fault::usage, "--out {} would replace the corpus itself", *command.out);
  }
  InputFile file(*path);
  CorpusReader corpus(file, command.corpus.options);
  Embedding(command).embed(corpus);
}

}  // namespace quern::cli
