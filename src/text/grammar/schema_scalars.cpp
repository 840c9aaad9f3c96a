#include "text/grammar/schema_scalars.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "text/grammar/pattern.h"

namespace quern::grammar {
namespace {

bool is_whole(const Json& value) {
  return value.is_number() && std::floor(value.get<double>()) == value.get<double>();
}

uint64_t count_of(const Json& value) {
  // Compared as JSON, a number from 2^63 up is negative.
  if (!is_whole(value) || value.get<double>() < 0) {
    throw Unenforceable("expected a whole number from 0 up");
  }
  constexpr double kBeyondAnyReply = 1e15;
  return static_cast<uint64_t>(std::min(value.get<double>(), kBeyondAnyReply));
}

/// The tightest of the bounds on one side.
class Limit {
 public:
  explicit Limit(bool is_low) : is_low_(is_low) {}

  void tighten(const Json& value, bool exclusive) {
    if (!value.is_number()) throw Unenforceable("expected a number");
    if (!admits(value)) return;
    value_ = &value;
    exclusive_ = exclusive;
  }

  bool admits(const Json& number) const {
    if (!value_) return true;
    // Compared as JSON, a number from 2^63 up is negative.
    if (const bool negative = number.get<double>() < 0; negative != (value_->get<double>() < 0)) {
      return negative != is_low_;
    }
    return number == *value_ ? !exclusive_ : (number > *value_) == is_low_;
  }

  std::optional<Bound> bound() const {
    if (!value_) return std::nullopt;
    if (value_->is_number_integer()) return Bound{value_->dump(), exclusive_};
    char text[400];  // a double has at most 309 digits before its point, or 340 after it
    const auto written =
        std::to_chars(text, std::end(text), value_->get<double>(), std::chars_format::fixed);
    return Bound{std::string(text, written.ptr), exclusive_};
  }

 private:
  bool is_low_;
  const Json* value_ = nullptr;
  bool exclusive_ = false;
};

Limit read_limit(const SchemaDocument& document, const Parts& parts, bool is_low) {
  const char* inclusive = is_low ? "minimum" : "maximum";
  Limit limit(is_low);
  for (const Json* part : parts) {
    bool excludes = false;  // draft 4 has a flag beside the bound
    document.read({part}, is_low ? "exclusiveMinimum" : "exclusiveMaximum", [&](const Json& value) {
      excludes = value == true;
      if (!value.is_boolean()) limit.tighten(value, true);
    });
    document.read({part}, inclusive, [&](const Json& value) { limit.tighten(value, excludes); });
  }
  return limit;
}

int read_divisor(const SchemaDocument& document, const Parts& parts) {
  constexpr int kLargest = 100;  // each remainder is a state
  int divisor = 1;
  document.read(parts, "multipleOf", [&](const Json& value) {
    const bool fits = is_whole(value) && value >= 1 && value <= kLargest;
    if (!fits || std::lcm(divisor, value.get<int>()) > kLargest) {
      throw Unenforceable(fmt::format("expected a whole number from 1 to {}", kLargest));
    }
    divisor = std::lcm(divisor, value.get<int>());
  });
  return divisor;
}

}  // namespace

Counts read_counts(const SchemaDocument& document, const Parts& parts, const char* least,
                   const char* most) {
  Counts counts;
  document.read(parts, least,
                [&](const Json& value) { counts.least = std::max(counts.least, count_of(value)); });
  document.read(parts, most,
                [&](const Json& value) { counts.most = std::min(counts.most, count_of(value)); });
  return counts;
}

Form ScalarReader::strings(const Parts& parts, const Values& values) {
  std::optional<Automaton> texts;
  const auto narrow = [&](const Automaton& allowed) {
    budget_.spend(allowed.states.size());
    texts = texts ? intersection(*texts, allowed, budget_) : allowed;
  };
  if (values) {
    std::vector<std::string> words;
    for (const Json* value : *values) {
      if (value->is_string()) words.push_back(value->get<std::string>());
    }
    texts = any_of(words, budget_);
  }
  document_.read(parts, "pattern",
                 [&](const Json& value) { narrow(cached_matching(value.get<std::string>())); });
  document_.read(parts, "format", [&](const Json& value) {
    narrow(cached_matching(pattern_of_format(value.get<std::string>())));
  });
  const Counts length = read_counts(document_, parts, "minLength", "maxLength");
  if (!texts) return AnyString{length};
  try {
    if (length != Counts{}) narrow(of_length(length.least, length.most, budget_));
  } catch (const Unenforceable&) {
    document_.cannot_enforce(length.most == kUnbounded ? "minLength" : "maxLength",
                             "it is too large to combine with a pattern, a format or an enum");
  }
  return SomeString{std::move(*texts)};
}

Form ScalarReader::numbers(const Parts& parts, const Values& values, bool whole) {
  const Limit low = read_limit(document_, parts, true);
  const Limit high = read_limit(document_, parts, false);
  const int divisor = read_divisor(document_, parts);
  whole |= std::ranges::any_of(parts, [](const Json* part) {
    return part->contains("multipleOf") && part->at("multipleOf") == 1;
  });
  if (!values) {
    const NumberRange range{whole, low.bound(), high.bound(), divisor};
    if (!ranges_.contains(range)) ranges_[range] = numbers_in(range, budget_);
    budget_.spend(ranges_[range].states.size());
    return Scalar{ranges_[range]};
  }
  std::vector<std::string> spellings;
  for (const Json* value : *values) {
    if (!value->is_number() || !low.admits(*value) || !high.admits(*value)) continue;
    if ((whole || divisor > 1) && std::fmod(value->get<long double>(), divisor) != 0) continue;
    spellings.push_back(value->dump());
  }
  return Scalar{any_of(spellings, budget_)};
}

const Automaton& ScalarReader::cached_matching(const std::string& pattern) {
  budget_.spend(pattern.size());
  const auto known = patterns_.find(pattern);
  if (known != patterns_.end()) return known->second;
  return patterns_.emplace(pattern, matching(pattern, budget_)).first->second;
}

}  // namespace quern::grammar
