#include "parity/encoder_oracle.h"

namespace quern::testing {

std::vector<float> EncoderAnswers::floats(const std::string& name) const {
  return read_answer<float>(file_, name);
}

std::vector<std::string> EncoderAnswers::strings(const std::string& name) const {
  const std::vector<char> bytes = read_answer<char>(file_, name);
  std::vector<std::string> strings;
  for (size_t at = 0; at < bytes.size(); at += strings.back().size() + 1) {
    strings.emplace_back(&bytes[at]);
  }
  return strings;
}

std::vector<Sequence> EncoderAnswers::inputs(const Embedder& embedder) const {
  const TaskPrompt prompt = embedder.prompt(strings("task").front());
  std::vector<Sequence> inputs;
  for (const std::string& text : strings("texts")) {
    inputs.push_back(embedder.tokenize(text, prompt, Overflow::truncate));
  }
  return inputs;
}

std::vector<float> EncoderAnswers::rerank(Embedder& embedder) const {
  const std::vector<std::string> texts = strings("texts");
  return embedder.rerank(texts.front(), std::span(texts).subspan(1), Overflow::truncate);
}

std::vector<TokenId> joined_tokens(std::span<const Sequence> inputs) {
  std::vector<TokenId> tokens;
  for (const Sequence& input : inputs) {
    tokens.insert(tokens.end(), input.tokens.begin(), input.tokens.end());
  }
  return tokens;
}

std::vector<float> embed_together(Embedder& embedder, std::span<const Sequence> inputs) {
  std::vector<float> vectors(inputs.size() * embedder.dimensions());
  embedder.embed(inputs, vectors);
  return vectors;
}

std::vector<float> embed_alone(Embedder& embedder, std::span<const Sequence> inputs) {
  const size_t width = embedder.dimensions();
  std::vector<float> vectors(inputs.size() * width);
  for (size_t index = 0; index < inputs.size(); ++index) {
    embedder.embed(inputs.subspan(index, 1), std::span(vectors).subspan(index * width, width));
  }
  return vectors;
}

MediaItem read_part(const Embedder& embedder, const std::string& file, Medium medium) {
  return embedder.read(MediaSource(kTinyModels / "gemma4-media" / file), medium);
}

EncoderNetwork trace_with_towers(const std::filesystem::path& path) {
  const Checkpoint checkpoint = open_checkpoint(path);
  EncoderNetwork network = trace_encoder(checkpoint);
  network.towers = trace_towers(checkpoint, senses_of(checkpoint));
  return network;
}

}  // namespace quern::testing
