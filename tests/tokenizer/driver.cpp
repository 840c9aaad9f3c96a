// tokenizer_driver FILE: encodes texts for tests/oracle/fuzz_tokenizers.py.
//
// Reads records of a line "PARSE_SPECIAL SIZE" and SIZE bytes. Writes the processor seconds that
// loading took, then a line for each record: the seconds that encoding took, and the ids.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ctime>
#include <exception>
#include <iostream>
#include <string>

#include "tokenizer/fixtures.h"

namespace {

double seconds_since(std::clock_t start) {
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void serve(const std::filesystem::path& path) {
  auto start = std::clock();
  const auto tokenizer = quern::load_tokenizer(quern::testing::vocabulary_at(path));
  fmt::print("{}\n", seconds_since(start));
  bool parse_special = false;
  size_t size = 0;
  while (std::cin >> parse_special >> size) {
    std::string text(size, '\0');
    std::cin.ignore().read(text.data(), std::ssize(text));
    start = std::clock();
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
