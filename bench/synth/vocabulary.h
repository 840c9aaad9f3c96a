// A made-up vocabulary in Gemma's style, which cuts English into pieces of a few letters. Encoding
// with it takes about the work that the real one does.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace quern::synth {

struct Vocabulary {
  // The special tokens come first, and then one for each byte.
  static constexpr int kEos = 1;
  static constexpr int kBos = 2;
  static constexpr int kUnknown = 3;
  static constexpr int kFirstByte = 4;
  static constexpr int kFirstText = kFirstByte + 256;

  std::vector<std::string> tokens;  // the likeliest text first; none needs escaping in JSON
  std::vector<std::pair<std::string, std::string>> merges;
};

Vocabulary make_vocabulary(int size);

}  // namespace quern::synth
