// Each of our parsers as a function of bytes, for libFuzzer and for the seeded tests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quern::testing {

using Inputs = std::vector<std::string>;

struct FuzzTarget {
  std::string name;
  /// Throws Error to refuse, and states what must hold of any other input as expectations.
  void (*read)(std::string_view input);
  Inputs (*seeds)();

  /// False if the input is refused. Any other failure is the test's.
  bool accepts(std::string_view input) const;
};

std::vector<FuzzTarget> model_targets();
std::vector<FuzzTarget> text_targets();
FuzzTarget request_target();
std::vector<FuzzTarget> fuzz_targets();

/// An input of several parts has this between them.
constexpr char kPartBreak = '\0';

/// Takes the first part off `input`.
std::string_view take_part(std::string_view& input);

}  // namespace quern::testing
