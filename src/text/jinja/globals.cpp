// The functions that every template sees.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace quern::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // the limit of Jinja's sandbox

Value range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.get(has_start ? 1 : 0, "stop").integer();
  const int64_t step = arguments.get(2, "step", 1).integer();
  if (step == 0) fail(Fault::bad_input, "the step of range() is zero");
  List numbers;
  for (int64_t i = has_start ? arguments.positional[0].integer() : 0;
       step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kMaxRange)
      fail(Fault::bad_input, "range() has more than {} items", kMaxRange);
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return numbers;
}

Value raise_exception(const Arguments& arguments) {
  std::string message(to_text(arguments.get(0, "message")).view());
  std::ranges::replace_if(message, [](unsigned char byte) { return byte < ' '; }, ' ');
  fail(Fault::bad_input, "the template refuses this conversation: {}", message);
}

Value format_time(const std::tm& now, const Text& format) {
  if (format.view().find('\0') != Text::kEnd) {
    fail(Fault::bad_input, "the format of strftime_now() holds a zero byte");
  }
  // The space tells an empty result from one that did not fit.
  const std::string pattern = std::string(format.view()) + ' ';
  std::array<char, 256> buffer{};
  const size_t size = std::strftime(buffer.data(), buffer.size(), pattern.c_str(), &now);
  if (size == 0) fail(Fault::bad_input, "strftime_now() gives more than {} bytes", buffer.size());
  const bool trusted = std::ranges::all_of(format.pieces(), &TextPiece::trusted);
  return Text({buffer.data(), size - 1}, trusted);
}

}  // namespace

Dict make_dict(const Arguments& arguments) {
  Dict dict;
  if (!arguments.positional.empty()) {
    const Value& source = arguments.positional[0];
    const Value pairs = source.is(Type::dict) ? items_of(source.dict()) : iterate(source);
    for (const Value& pair : pairs.list()) {
      if (pair.list().size() != 2) pair.fail_expecting("a key and a value");
      assign(dict, pair.list()[0], pair.list()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) assign(dict, Text(name), value);
  return dict;
}

Dict global_functions(const std::tm& now) {
  const auto strftime_now = [now](const Arguments& arguments) {
    return format_time(now, arguments.get(0, "format").text());
  };
  return {{Text("range"), make_function(range)},
          {Text("dict"), make_function(make_dict)},
          {Text("raise_exception"), make_function(raise_exception)},
          {Text("strftime_now"), make_function(strftime_now)}};
}

}  // namespace quern::jinja
