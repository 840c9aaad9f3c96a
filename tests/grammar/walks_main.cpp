// grammar-walks COUNT [TOKENIZER_JSON] reads a schema from each line of its input, and prints COUNT
// random answers for it, each on a line in hexadecimal. Timings go to standard error.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iostream>
#include <numeric>

#include "chat/toy_vocabulary.h"
#include "grammar/walk.h"

namespace quern::testing {
namespace {

void print_timings(std::vector<double> seconds, double compile_seconds, std::string_view schema) {
  std::ranges::sort(seconds);
  const double mean = std::reduce(seconds.begin(), seconds.end()) / std::ssize(seconds);
  fmt::print(stderr, "{:7.2f} {:7} {:7.1f} {:7.1f} {:7.1f}  {:.60}\n", compile_seconds * 1e3,
             seconds.size(), seconds[seconds.size() / 2] * 1e6, mean * 1e6,
             seconds[seconds.size() * 99 / 100] * 1e6, schema);
}

void walk_each_schema(int count, const Tokenizer& tokenizer) {
  TokenId stop = 0;
  while (stop + 1 < tokenizer.size() && !tokenizer.is_special(stop)) ++stop;
  const auto format = load_chat_format({.chat_template = "-", .stop_tokens = {stop}}, tokenizer);
  const double before_index = processor_seconds();
  format->grammar({.response_format = ResponseFormat{}}, {});
  fmt::print(stderr, "{} tokens indexed in {:.0f} ms\n", tokenizer.size(),
             (processor_seconds() - before_index) * 1e3);
  fmt::print(stderr,
             "compile   masks  median    mean     p99\n     ms              us      us      us\n");
  for (std::string schema; std::getline(std::cin, schema);) {
    const double before_compiling = processor_seconds();
    const auto grammar = format->grammar({.response_format = ResponseFormat{schema, true}}, {});
    const double compile_seconds = processor_seconds() - before_compiling;
    Walker walker(tokenizer, format->stop_tokens(), 1);
    for (int walk = 0; walk < count; ++walk) {
      const std::string answer = parse_reply(*format->parser({}, {}), walker.walk(*grammar)).second;
      fmt::print("{:02x}\n", fmt::join(std::vector<uint8_t>(answer.begin(), answer.end()), ""));
    }
    print_timings(walker.mask_seconds(), compile_seconds, schema);
  }
}

}  // namespace
}  // namespace quern::testing

int main(int argc, char** argv) try {
  using namespace quern;
  const auto tokenizer = argc > 2 ? load_tokenizer(TokenizerFile{argv[2]})
                                  : testing::byte_tokenizer({"<end>"}, {"\",", "ab", "é\"", "12"});
  testing::walk_each_schema(argc > 1 ? std::max(std::stoi(argv[1]), 1) : 1, *tokenizer);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
