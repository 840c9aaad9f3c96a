// Runs embedding models and rerankers, to be compared with what sentence-transformers gave.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "engine/embedder.h"
#include "parity/oracle.h"

namespace quern::testing {

inline const std::filesystem::path kEncoders = "tests/fixtures/encoders";

/// A file in the form that tests/oracle/encoder_answers.py describes.
class EncoderAnswers {
 public:
  explicit EncoderAnswers(const std::string& name) : file_(kEncoders / (name + ".answers")) {}

  std::vector<float> floats(const std::string& name) const;
  std::vector<std::string> strings(const std::string& name) const;
  std::vector<TokenId> ids() const { return read_answer<TokenId>(file_, "ids"); }

  /// The recorded texts, each after the recorded task's prompt.
  std::vector<Sequence> inputs(const Embedder& embedder) const;
  /// The first recorded text against each of the others.
  std::vector<float> rerank(Embedder& embedder) const;

 private:
  std::filesystem::path file_;
};

std::vector<TokenId> joined_tokens(std::span<const Sequence> inputs);
std::vector<float> embed_together(Embedder& embedder, std::span<const Sequence> inputs);
std::vector<float> embed_alone(Embedder& embedder, std::span<const Sequence> inputs);

/// A file of the tiny Gemma 4 models' media.
MediaItem read_part(const Embedder& embedder, const std::string& file, Medium medium);

/// Opens a model with all its towers.
EncoderNetwork trace_with_towers(const std::filesystem::path& path);

}  // namespace quern::testing
