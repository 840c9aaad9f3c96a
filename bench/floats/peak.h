#pragma once

#include <string_view>

namespace quern::bench {

/// Does nothing but f32 multiply-adds between registers, for some milliseconds, in the vectors of
/// one of `cpu_instruction_sets()`. Returns how many floating-point operations that was.
double multiply_and_add(std::string_view instruction_set);

}  // namespace quern::bench
