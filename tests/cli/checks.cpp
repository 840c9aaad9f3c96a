#include "cli/checks.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <sstream>

namespace quern::testing {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

std::vector<json> parse_lines(const std::string& text) {
  std::vector<json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(json::parse(line));
  return lines;
}

std::vector<json> json_lines(const Words& arguments, const Launch& launch) {
  const Result result = run_quern(arguments + Words{"--json"}, launch);
  EXPECT_EQ(result.code, 0) << result.err;
  return parse_lines(result.out);
}

json json_of(const Words& arguments, const Launch& launch) {
  return json_lines(arguments, launch).at(0);
}

void expect_refusal(const Words& arguments, int code, const std::string& reason, Launch launch) {
  launch.environment.emplace_back("HF_HUB_OFFLINE=1");
  const Result result = run_quern(arguments, launch);
  SCOPED_TRACE(::testing::PrintToString(arguments));
  EXPECT_EQ(result.code, code);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, AllOf(StartsWith("quern: "), HasSubstr(reason)));
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
}

}  // namespace quern::testing
