#include "text/grammar/spelling.h"

#include <algorithm>

#include "base/json_escape.h"
#include "text/tokenizer/utf8.h"

namespace quern::grammar {
namespace {

using namespace std::string_view_literals;

/// What JSON must escape, in ascending order.
constexpr auto kEscaped =
    "\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17\20\21\22\23\24\25\26\27"
    "\30\31\32\33\34\35\36\37\"\\"sv;

/// Where a range must be cut for its encodings to be one range of bytes at each position. Gives
/// `last` if it need not be.
char32_t end_of_uniform_part(char32_t first, char32_t last) {
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && longest < last) return longest;
  }
  for (const char32_t low_bits : {0x3F, 0xFFF, 0x3FFFF}) {
    if (last < 0x80 || (first | low_bits) == (last | low_bits)) continue;
    if ((first & low_bits) != 0) return first | low_bits;
    if ((last & low_bits) != low_bits) return (last & ~low_bits) - 1;
  }
  return last;
}

bool takes_any_character(const Automaton::State& state) {
  char32_t count = 0;
  for (const Automaton::Step& step : state.steps) count += step.last - step.first + 1;
  return count == kLastCharacter + 1;
}

}  // namespace

Node Speller::text(Node from, const Automaton& automaton) {
  const Node end = rules_.add();
  const Node start = end + 1;
  for (size_t i = 0; i < automaton.states.size(); ++i) rules_.add();
  rules_.skip(from, start);
  const bool takes_any_text = std::ranges::all_of(automaton.states, takes_any_character);
  for (int number = 0; number < std::ssize(automaton.states); ++number) {
    const auto& [steps, accepts] = automaton.states[number];
    for (const auto& [first, last, to] : steps) characters(start + number, first, last, start + to);
    if (accepts) rules_.skip(start + number, end);
    if (takes_any_text ||
        (steps.size() == 1 && steps[0] == Automaton::Step{0, kLastCharacter, number})) {
      rules_[start + number].plain_limit = kUnbounded;
    }
  }
  return end;
}

Node Speller::any_character(Node from) {
  const Node to = rules_.add();
  if (!escapes_) {
    characters(from, 0, kLastCharacter, to);
    return to;
  }
  encoded(from, ' ', '"' - 1, to);
  encoded(from, '"' + 1, '\\' - 1, to);
  encoded(from, '\\' + 1, kLastCharacter, to);
  const Node escape = rules_.literal(from, "\\");
  rules_.skip(one_of(escape, "\"\\/bfnrt"), to);
  const Node code = rules_.literal(escape, "u");
  rules_.skip(hex_digits(one_of(code, "0123456789abcefABCEF"), 3), to);
  const Node after_d = one_of(code, "dD");
  rules_.skip(hex_digits(one_of(after_d, "01234567"), 2), to);
  // A surrogate comes only as the first of a pair.
  const Node second = rules_.literal(hex_digits(one_of(after_d, "89abAB"), 2), "\\u");
  rules_.skip(hex_digits(one_of(one_of(second, "dD"), "cdefCDEF"), 2), to);
  return to;
}

void Speller::characters(Node from, char32_t first, char32_t last, Node to) {
  uint64_t escaped = 0;  // a bit for each of kEscaped
  for (size_t i = 0; escapes_ && i < kEscaped.size(); ++i) {
    const char32_t code = static_cast<uint8_t>(kEscaped[i]);
    if (code < first || code > last) continue;
    if (first < code) encoded(from, first, code - 1, to);
    escaped |= uint64_t{1} << i;
    first = code + 1;
  }
  if (first <= last) encoded(from, first, last, to);
  if (escaped != 0) rules_.edge(from, '\\', '\\', escapes_for(escaped, to));
}

void Speller::encoded(Node from, char32_t first, char32_t last, Node to) {
  if (first <= 0xDFFF && last >= 0xD800) {
    if (first < 0xD800) encoded(from, first, 0xD7FF, to);
    if (last > 0xDFFF) encoded(from, 0xE000, last, to);
    return;
  }
  if (const char32_t cut = end_of_uniform_part(first, last); cut != last) {
    encoded(from, first, cut, to);
    encoded(from, cut + 1, last, to);
    return;
  }
  std::string low;
  std::string high;
  append_utf8(low, first);
  append_utf8(high, last);
  for (size_t i = low.size() - 1; i > 0; --i) to = before(low[i], high[i], to);
  rules_.edge(from, static_cast<uint8_t>(low[0]), static_cast<uint8_t>(high[0]), to);
}

Node Speller::escapes_for(uint64_t characters, Node to) {
  const auto [entry, is_new] = escape_tails_.try_emplace({characters, to});
  if (!is_new) return entry->second;
  entry->second = rules_.add();
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if ((characters >> i & 1) == 0) continue;
    const std::string escape = json_escaped(kEscaped.substr(i, 1)).substr(1);  // no backslash
    Node tail = to;
    for (size_t at = escape.size() - 1; at > 0; --at) tail = before(escape[at], escape[at], tail);
    const auto first = static_cast<uint8_t>(escape[0]);
    rules_.edge(entry->second, first, first, tail);
  }
  return entry->second;
}

/// The node from which one of these bytes leads to `to`.
Node Speller::before(uint8_t first, uint8_t last, Node to) {
  const auto [entry, is_new] = tails_.try_emplace({first, last, to});
  if (is_new) {
    entry->second = rules_.add();
    rules_.edge(entry->second, first, last, to);
  }
  return entry->second;
}

Node Speller::one_of(Node from, std::string_view bytes) {
  const Node to = rules_.add();
  for (const uint8_t byte : bytes) rules_.edge(from, byte, byte, to);
  return to;
}

Node Speller::hex_digits(Node from, int count) {
  for (int i = 0; i < count; ++i) from = one_of(from, "0123456789abcdefABCDEF");
  return from;
}

}  // namespace quern::grammar
