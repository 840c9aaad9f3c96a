#include "engine/corpus_embedding.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <future>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/threads.h"

namespace quern {
namespace {

// A block is about 16 steps, so its last, partly empty one costs little.
constexpr size_t kBytesPerStepToken = 64;
// What a shorter row counts for, since a step has room for only so many.
constexpr size_t kLeastRowBytes = 64;

struct Block {
  std::vector<int64_t> lines;
  std::vector<Sequence> inputs;
  std::vector<float> vectors;
  int64_t first_byte = 0;
  int64_t end_byte = 0;
};

class Pipeline {
 public:
  Pipeline(Embedder& embedder, CorpusReader& corpus, const CorpusJob& job, const Progress& progress)
      : embedder_(embedder),
        corpus_(corpus),
        job_(job),
        progress_(progress),
        dimensions_(embedder.dimensions(job.dimensions)),
        block_bytes_(kBytesPerStepToken * embedder.encoder().step_tokens()) {}

  // The futures then wait for their threads, one of which may be reading a silent pipe.
  ~Pipeline() { corpus_.file().cancel(); }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  CorpusTotals run(const VectorSink& sink) {
    start_next_block();
    for (Block block = await(next_); !block.lines.empty(); block = await(next_)) {
      start_next_block();
      embed(block);
      if (handed_over_.valid()) await(handed_over_);
      handed_over_ = std::async(
          std::launch::async, [&sink, done = std::move(block)] { sink(done.vectors, done.lines); });
    }
    if (handed_over_.valid()) await(handed_over_);
    return totals_;
  }

 private:
  void start_next_block() {
    next_ = std::async(std::launch::async, [this] { return read_block(); });
  }

  Block read_block() const {
    Block block{.first_byte = corpus_.bytes_read()};
    std::vector<CorpusRow> rows;
    for (size_t bytes = 0; bytes < block_bytes_;) {
      std::optional<CorpusRow> row = corpus_.next();
      if (!row) break;
      bytes += std::max(row->text.size(), kLeastRowBytes);
      block.lines.push_back(row->line);
      rows.push_back(std::move(*row));
    }
    block.end_byte = corpus_.bytes_read();
    block.inputs = tokenize(rows);
    block.vectors.resize(rows.size() * dimensions_);
    return block;
  }

  // Of several bad rows the first is named, whichever a thread meets first.
  std::vector<Sequence> tokenize(std::span<const CorpusRow> rows) const {
    embedder_.tokenizer();  // its errors are no row's
    std::vector<Sequence> inputs(rows.size());
    std::vector<std::exception_ptr> errors(rows.size());
    parallel_for(job_.threads, std::ssize(rows), [&](int64_t index, int /*thread*/) {
      try {
        inputs[index] = naming(corpus_.place(rows[index].line), [&] {
          return embedder_.tokenize(rows[index].text, job_.prompt, job_.overflow);
        });
      } catch (const Error&) {
        errors[index] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
    return inputs;
  }

  // A step at a time, since a block may take a processor minutes.
  void embed(Block& block) {
    const size_t rows = block.inputs.size();
    for (size_t done = 0; done < rows;) {
      const auto rest = std::span(block.inputs).subspan(done);
      const auto inputs = rest.first(embedder_.encoder().fitting(rest));
      const auto name_of = [&](size_t index) { return corpus_.place(block.lines[done + index]); };
      embedder_.embed(
          inputs, std::span(block.vectors).subspan(done * dimensions_, inputs.size() * dimensions_),
          {.dimensions = job_.dimensions, .name_of = name_of});
      for (const Sequence& input : inputs) count(input, block.lines[done++]);
      bytes_done_ = block.first_byte + (block.end_byte - block.first_byte) * done / rows;
      report();
    }
  }

  void count(const Sequence& input, int64_t line) {
    ++totals_.rows;
    totals_.tokens += input.length();
    if (input.length() == embedder_.limit()) totals_.full_rows.add(line);
  }

  template <typename Result>
  Result await(std::future<Result>& future) const {
    constexpr std::chrono::milliseconds kPatience(100);
    while (future.wait_for(kPatience) == std::future_status::timeout) report();
    return future.get();
  }

  void report() const {
    if (!progress_) return;
    progress_(fmt::format("embedded {} rows", totals_.rows), bytes_done_, corpus_.file().size());
  }

  Embedder& embedder_;
  CorpusReader& corpus_;
  const CorpusJob& job_;
  const Progress& progress_;
  size_t dimensions_;
  size_t block_bytes_;
  CorpusTotals totals_;
  int64_t bytes_done_ = 0;
  std::future<Block> next_;
  std::future<void> handed_over_;
};

}  // namespace

CorpusTotals embed_corpus(Embedder& embedder, CorpusReader& corpus, const CorpusJob& job,
                          const VectorSink& sink, const Progress& progress) {
  return Pipeline(embedder, corpus, job, progress).run(sink);
}

}  // namespace quern
