// tokenizer_driver FILE: encodes texts for tests/oracle/fuzz_tokenizers.py.
//
// Reads records of a line "PARSE_SPECIAL SIZE" and SIZE bytes. Writes the seconds that loading
// took, then a line for each record: the seconds that encoding took, and the ids.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <exception>
#include <iostream>
#include <string>

#include "text/tokenizer.h"

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void serve(const std::filesystem::path& path) {
  auto start = Clock::now();
  const auto tokenizer = quern::load_tokenizer(quern::TokenizerFile{path});
  fmt::print("{}\n", seconds_since(start));
  bool parse_special = false;
  size_t size = 0;
  while (std::cin >> parse_special >> size) {
    std::string text(size, '\0');
    std::cin.ignore().read(text.data(), std::ssize(text));
    start = Clock::now();
    const auto ids = tokenizer->encode(text, {.parse_special = parse_special});
    fmt::print("{} {}\n", seconds_since(start), fmt::join(ids, " "));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: tokenizer_driver FILE\n";
    return 2;
  }
  try {
    serve(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
