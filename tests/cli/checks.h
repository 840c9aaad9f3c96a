// What the tests of every command ask of the program.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/process.h"

namespace quern::testing {

Words operator+(Words left, const Words& right);

std::vector<nlohmann::json> parse_lines(const std::string& text);
/// What a successful run with --json prints.
std::vector<nlohmann::json> json_lines(const Words& arguments, const Launch& launch = {});
nlohmann::json json_of(const Words& arguments, const Launch& launch = {});

/// The program prints nothing but one line that gives `reason`.
void expect_refusal(const Words& arguments, int code, const std::string& reason,
                    Launch launch = {});

}  // namespace quern::testing
