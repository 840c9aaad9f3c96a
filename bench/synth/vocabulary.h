// A made-up vocabulary in Gemma's style, which cuts English into pieces of a few letters. Encoding
// with it takes about the work that the real one does.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "synth/formats.h"
#include "synth/gguf_file.h"

namespace quern::synth {

struct Control {
  std::string_view spelling;
  std::string_view setting;  // the key of its id in a config.json, if there is one
};

/// The last tokens of Gemma 4's vocabulary.
constexpr std::array<Control, 9> kGemma4Controls{{{"<|turn>", ""},
                                                  {"<turn|>", "eos_token_id"},
                                                  {"<|image>", "boi_token_id"},
                                                  {"<|image|>", "image_token_id"},
                                                  {"<image|>", "eoi_token_id"},
                                                  {"<|audio>", "boa_token_id"},
                                                  {"<|audio|>", "audio_token_id"},
                                                  {"<audio|>", "eoa_token_index"},
                                                  {"<|video|>", "video_token_id"}}};

// Both also give a decoder a chat template.
void describe_vocabulary(const Architecture& model, gguf::Metadata& metadata);
void add_tokenizer_files(const Order& order, std::vector<FilePlan>& files);

/// The same pieces in Qwen's byte-level style, with its turns and their template.
void add_byte_level_tokenizer(const Order& order, std::vector<FilePlan>& files);

}  // namespace quern::synth
