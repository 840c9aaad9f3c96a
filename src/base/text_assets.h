// What a checkpoint carries for the text side, as plain data: `checkpoint/` fills it, `text/` reads
// it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace quern {

using TokenId = int32_t;

// In bytes.
constexpr int64_t kLargestVocabularyFile = 256'000'000;
constexpr int64_t kLargestTemplate = 1 << 20;

/// A Hugging Face tokenizer.json.
struct TokenizerFile {
  std::filesystem::path path;
};

/// What BERT's tokenizer takes besides its tokens.
struct BertSettings {
  bool lowercase = true;
  bool strip_accents = true;
  bool split_ideographs = true;  // each Chinese character is a word
  std::string unknown = "[UNK]";
  std::string start = "[CLS]";
  std::string separator = "[SEP]";
  std::string padding = "[PAD]";
  std::string mask = "[MASK]";
};

/// A vocab.txt, which has a token on each line.
struct WordPieceFile {
  std::filesystem::path path;
  BertSettings settings;
};

/// The tokenizer.ggml.* keys of a GGUF file, as stored.
struct GgufVocabulary {
  std::string model;  // "gpt2" (byte-level BPE), "llama" (SentencePiece), "gemma4" or "bert"
  std::string pre;    // names the splitting rule
  std::vector<std::string> tokens;
  std::vector<float> scores;
  std::vector<int32_t> token_types;
  std::vector<std::string> merges;
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  std::optional<TokenId> unknown;
  std::optional<bool> add_bos;
  std::optional<bool> add_eos;
  std::optional<bool> add_space_prefix;
};

/// Byte strings whose id is their merge rank, as in gpt-oss's model.bin.
struct RankedVocabulary {
  std::string pattern;
  std::vector<std::string> tokens;
  std::vector<std::string> special_tokens;  // spellings of the ids that follow; "" when unnamed
};

/// std::monostate: the checkpoint has no vocabulary, and takes token ids only.
using VocabularySource =
    std::variant<std::monostate, TokenizerFile, WordPieceFile, GgufVocabulary, RankedVocabulary>;

/// What the publisher advises.
struct SamplingDefaults {
  std::optional<float> temperature;  // 0 when the checkpoint turns sampling off
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

struct TextAssets {
  VocabularySource vocabulary;
  std::string chat_template;  // Jinja source; empty when there is none
  std::string bos_token;      // spellings that templates refer to
  std::string eos_token;
  bool needs_bos = false;  // a prompt starts with exactly one, whatever the vocabulary adds
  std::vector<TokenId> stop_tokens;
  std::vector<TokenId> suppress_tokens;  // never to be generated
  SamplingDefaults sampling;
};

}  // namespace quern
