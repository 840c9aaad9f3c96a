// The headers that nearly every file parses. See precompiled.cmake.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

// Tests are compiled without optimization.
#ifndef __OPTIMIZE__
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#endif
