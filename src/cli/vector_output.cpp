#include "cli/vector_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>
#include <vector>

#include "base/npy_writer.h"
#include "base/output_file.h"
#include "base/threads.h"
#include "cli/console.h"

namespace quern::cli {
namespace {

class NpyOutput final : public VectorOutput {
 public:
  NpyOutput(const std::string& path, int dimensions) : file_(path, {dimensions}) {}

  void write(std::span<const float> vectors, std::span<const int64_t> /*lines*/) override {
    file_.write(vectors);
  }
  void commit() override { file_.commit(); }

 private:
  NpyWriter<float> file_;
};

/// In the fewest digits that give the same floats back.
void append_numbers(std::string& text, std::span<const float> numbers) {
  std::array<char, 24> digits{};
  for (const float& number : numbers) {
    if (&number != numbers.data()) text += ',';
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  }
}

/// One core cannot spell numbers as fast as a GPU makes them, so the rows are shared out.
class JsonLinesOutput final : public VectorOutput {
 public:
  JsonLinesOutput(const std::optional<std::string>& path, int dimensions, int threads)
      : dimensions_(dimensions), threads_(threads) {
    if (path) file_.emplace(*path);
  }

  void write(std::span<const float> vectors, std::span<const int64_t> lines) override {
    constexpr size_t kRowsAtOnce = 1024;
    const size_t rows = vectors.size() / dimensions_;
    for (size_t first = 0; first < rows; first += kRowsAtOnce) {
      texts_.resize(std::min(kRowsAtOnce, rows - first));
      parallel_for(threads_, std::ssize(texts_), [&](int64_t index, int /*thread*/) {
        const size_t row = first + index;
        // Moved out, since neighbouring strings share a cache line.
        std::string text = std::move(texts_[index]);
        text = "";
        fmt::format_to(std::back_inserter(text), R"({{"index": {}, )", written_ + row);
        if (!lines.empty()) fmt::format_to(std::back_inserter(text), R"("line": {}, )", lines[row]);
        text += R"("embedding": [)";
        append_numbers(text, vectors.subspan(row * dimensions_, dimensions_));
        text += "]}\n";
        texts_[index] = std::move(text);
      });
      for (const std::string& text : texts_) file_ ? file_->write(text) : print(text);
    }
    written_ += rows;
  }

  void commit() override {
    if (file_) file_->commit();
  }

 private:
  std::optional<OutputFile> file_;
  size_t dimensions_;
  int threads_;
  size_t written_ = 0;
  std::vector<std::string> texts_;  // kept for their memory
};

}  // namespace

std::unique_ptr<VectorOutput> open_vector_output(const std::optional<std::string>& path,
                                                 int dimensions, int threads) {
  if (path && path->ends_with(".npy")) return std::make_unique<NpyOutput>(*path, dimensions);
  return std::make_unique<JsonLinesOutput>(path, dimensions, threads);
}

}  // namespace quern::cli
