// A template is a program from a stranger's checkpoint, so its time, stack and memory are bounded.
#pragma once

#include <cstddef>

namespace quern::jinja {

constexpr size_t kBaseSteps = 25'000'000;
constexpr size_t kMaxTextBytes = size_t{32} << 20;
constexpr size_t kMaxItems = 1'000'000;  // in one list
constexpr int kMaxValueDepth = 128;      // lists and dicts inside one another
constexpr int kMaxSyntaxDepth = 100;     // tags, brackets and filters inside one another
constexpr int kMaxCallDepth = 800;  // blocks and expressions under evaluation, through all macros

/// While one exists, this thread's steps are limited. The count is per thread so that every string
/// and list operation can pay for its own work without being handed the rendering it serves.
class Budget {
 public:
  /// Grows with `items`, the length of the longest list that the template is given.
  Budget(size_t base_steps, size_t items);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
};

void spend(size_t steps);
/// Pays for copying or scanning text.
void spend_bytes(size_t bytes);

/// One level of recursion, counted in `depth`.
class Descent {
 public:
  explicit Descent(int& depth) : depth_(++depth) {}
  ~Descent() { --depth_; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;

 private:
  int& depth_;
};

}  // namespace quern::jinja
