// Texts and media to vectors, and documents to scores.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "engine/encoder.h"
#include "engine/media_encoder.h"
#include "engine/memory_plan.h"
#include "models/encoders.h"
#include "text/tokenizer.h"

namespace quern {

struct EmbedderOptions {
  std::optional<int> context;     // the most tokens in an input; otherwise the model's own limit
  std::optional<int64_t> total;   // no call will bring more tokens, so steps need be no larger
  std::optional<int64_t> memory;  // bytes; otherwise what the device has available
  bool deterministic = false;     // an input gives the same bits whatever comes with it
};

/// What goes before each input of one kind.
struct TaskPrompt {
  std::string text;
  int unpooled = 0;  // leading tokens that the model leaves out of its pooling
};

/// What becomes of an input with more tokens than the limit.
enum class Overflow : uint8_t { refuse, truncate };

using InputPart = std::variant<std::string, MediaItem>;

struct VectorOptions {
  std::optional<int> dimensions;  // keeps the leading numbers; a unit vector is normalised again
  bool unit_length = false;       // also where the model does not normalise
  /// Names an input in an error, by its index in the call: "line 12 of corpus.txt".
  std::function<std::string(size_t)> name_of;
};

/// Runs `action`, and puts the name of an input before the message of any error.
template <typename Action>
auto naming(const std::string& input, const Action& action) try {
  return action();
} catch (const Error& error) {
  fail(error.fault(), "{}{} {}", input, error.fault() == Fault::context_overflow ? "" : ":",
       error.what());
}

/// Ignores `options.memory`, and leaves out any towers.
Appetite appetite_of(const EncoderNetwork& network, const Backend& backend,
                     const EmbedderOptions& options);

/// An embedding model or a reranker on one device. The const functions may be called from any
/// threads, also while one other thread is in a function that is not const.
class Embedder {
 public:
  /// Reads headers only, and leaves out any towers. Refuses a model that generates text, naming
  /// `quern run`.
  Embedder(const std::filesystem::path& path, std::unique_ptr<Backend> backend,
           const EmbedderOptions& options = {});
  /// `path` leads to the vocabulary.
  Embedder(EncoderNetwork network, std::filesystem::path path, std::unique_ptr<Backend> backend,
           const EmbedderOptions& options = {});
  ~Embedder();

  /// Has the family, the vocabulary's size, and the notes that users should see at load.
  const EncoderNetwork& network() const { return network_; }
  const Backend& backend() const { return *backend_; }
  /// For loading with progress, the memory plan, profiling and verifying.
  Encoder& encoder() { return encoder_; }
  const Encoder& encoder() const { return encoder_; }
  MediaEncoder& media_encoder() { return media_encoder_; }
  const MediaEncoder& media_encoder() const { return media_encoder_; }
  /// The most tokens in an input, the prompt and special tokens included.
  int limit() const { return encoder_.longest(); }
  /// The length of the vectors. Fails on a length that the model cannot give, and for a reranker,
  /// naming `quern rerank`.
  int dimensions(std::optional<int> asked = {}) const;
  /// Read at the first call. Fails if the checkpoint has no vocabulary.
  const Tokenizer& tokenizer() const;

  /// The prompt for a task, such as "query", or else the model's default. A title implies the task
  /// "document". Fails on a task that the model lacks, listing those that it has.
  TaskPrompt prompt(const std::optional<std::string>& task,
                    const std::optional<std::string>& title = {}) const;
  /// Spellings of special tokens stay text. Refusing is Fault::context_overflow, with both counts
  /// and no name: "has 2310 tokens, but the model takes 2048". Truncating keeps the closing token.
  Sequence tokenize(std::string_view text, const TaskPrompt& prompt, Overflow overflow) const;
  /// Takes the ids as they are, and needs no tokenizer.
  Sequence sequence_of(std::vector<TokenId> tokens, Overflow overflow = Overflow::refuse) const;

  /// Decodes a picture, a recording or a video for the network's towers, and fails without one.
  MediaItem read(const MediaSource& source, Medium medium) const;
  /// One input of texts and media in this order. It runs the towers, loading them if need be.
  /// Truncating never cuts into media.
  Sequence compose(std::span<const InputPart> parts, const TaskPrompt& prompt, Overflow overflow,
                   const Progress& progress = {});

  /// Fills `vectors`, [inputs, dimensions], in order. Fails rather than give a NaN.
  void embed(std::span<const Sequence> inputs, std::span<float> vectors,
             const VectorOptions& options = {});

  /// A score for each document, in order; higher is more relevant. A reranker reads each pair, and
  /// an embedding model gives cosines. Errors name the document, counting from `first`.
  std::vector<float> rerank(std::string_view query, std::span<const std::string> documents,
                            Overflow overflow, size_t first = 0);

  // `embed` and `rerank` in parts, for callers that run the encoder themselves. `rows` is what it
  // gave for the inputs.

  /// `rows` may be `vectors` itself.
  void make_vectors(std::span<const float> rows, std::span<float> vectors,
                    const VectorOptions& options) const;
  /// One for each document, after one for the query if the model is no reranker.
  std::vector<Sequence> rerank_inputs(std::string_view query,
                                      std::span<const std::string> documents, Overflow overflow,
                                      size_t first = 0) const;
  std::vector<float> make_scores(std::span<const float> rows, size_t first = 0) const;

 private:
  std::vector<TokenId> encode(std::string_view text) const;
  Sequence within_limit(FramedTokens tokens, int unpooled, Overflow overflow) const;
  std::vector<Sequence> pairs_of(std::string_view query, std::span<const std::string> documents,
                                 Overflow overflow, size_t first) const;
  std::vector<float> cosines_of(std::span<const float> rows, size_t first) const;

  std::filesystem::path path_;
  std::unique_ptr<Backend> backend_;
  EncoderNetwork network_;
  MediaEncoder media_encoder_;
  Encoder encoder_;
  mutable std::mutex tokenizer_mutex_;
  mutable std::atomic<bool> tokenizer_read_ = false;  // spares tokenizing threads the lock
  mutable std::unique_ptr<Tokenizer> tokenizer_;
  std::vector<float> whole_vectors_;  // before they are cut to fewer dimensions
};

}  // namespace quern
