// Takes the tiny Gemma 4 models from media files to logits, as the recorded prompts were taken.
#pragma once

#include <string>
#include <vector>

#include "engine/model.h"
#include "engine/prompter.h"
#include "parity/oracle.h"

namespace quern::testing {

inline const std::filesystem::path kTinyMedia = kTinyModels / "gemma4-media";

constexpr int kOnePass = 512;

/// A model, and one of the prompts that tests/oracle/tiny_gemma4_media.py recorded for it.
struct MediaCase {
  std::string model;
  std::string prompt = "mixed";  // two pictures and a clip; or "picture", or "video"

  template <typename T>
  std::vector<T> answer(const std::string& name) const {
    const std::string stem = std::filesystem::path(model).stem();
    return read_answer<T>(kTinyModels / (stem + "." + prompt + ".answers"), name);
  }
};

struct MediaRun {
  std::vector<TokenId> ids;
  std::vector<float> soft_tokens;
  size_t soft_rows = 0;
  std::vector<std::vector<float>> logits;  // for each size of step
};

Network network_with_towers(const Checkpoint& checkpoint);

/// A step is larger than asked where it must hold a picture whose tokens see each other.
MediaRun run_media(const MediaCase& recorded, Network network, const std::string& device,
                   const std::vector<int>& steps = {kOnePass});

}  // namespace quern::testing
