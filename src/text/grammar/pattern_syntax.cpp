#include "text/grammar/pattern_syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "text/grammar/automaton.h"

namespace quern::grammar {
namespace {

using Kind = Expression::Kind;

constexpr int kDeepestGroup = 64;
constexpr size_t kLongestPattern = 16'384;

const CharacterSet kDigits = {{'0', '9'}};
const CharacterSet kWordCharacters = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
const CharacterSet kLineEnds = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
const CharacterSet kSpaces = {
    {'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
    {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};

CharacterSet only(char32_t code) {
  return {{code, code}};
}

bool is_single(const CharacterSet& set) {
  return set.size() == 1 && set[0].first == set[0].last;
}

/// `ranges` may be in any order, and overlap.
CharacterSet all_but(CharacterSet ranges) {
  std::ranges::sort(ranges, {}, &tokenizer::CodeRange::first);
  CharacterSet rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (next < first) rest.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCharacter) rest.push_back({next, kLastCharacter});
  return rest;
}

class PatternParser {
 public:
  explicit PatternParser(std::string_view pattern) : rest_(pattern) {}

  Expression read_all() && {
    Expression expression = read_choice(0);
    if (!rest_.empty()) throw Unenforceable("it has an unmatched parenthesis");
    return expression;
  }

 private:
  Expression read_choice(int depth) {
    if (depth > kDeepestGroup) throw Unenforceable("its groups are nested too deeply");
    Expression choice{Kind::choice};
    do {
      Expression& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(with_quantifier(read_atom(depth)));
      }
    } while (skip("|"));
    return choice;
  }

  Expression read_atom(int depth) {
    if (skip("^")) return {Kind::start};
    if (skip("$")) return {Kind::end};
    if (skip("(")) return read_group(depth);
    if (skip("[")) return {Kind::character, read_class()};
    if (skip(".")) return {Kind::character, all_but(kLineEnds)};
    if (read_quantifier()) throw Unenforceable("it has a quantifier with nothing to repeat");
    return {Kind::character, read_character()};
  }

  Expression read_group(int depth) {
    const bool looks_behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    if (!looks_behind && (skip("?<") || skip("?P<"))) {
      while (take() != '>') {
      }
    } else if (!skip("?:") && rest_.starts_with('?')) {
      throw Unenforceable("it looks around, or sets flags");
    }
    Expression group = read_choice(depth + 1);
    if (!skip(")")) throw Unenforceable("it has an unmatched parenthesis");
    return group;
  }

  Expression with_quantifier(Expression atom) {
    const auto counts = read_quantifier();
    if (!counts) return atom;
    skip("?");  // a lazy quantifier matches the same texts
    Expression repeat{.kind = Kind::repeat, .least = counts->first, .most = counts->second};
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  /// A brace that begins no quantifier is an ordinary character.
  std::optional<std::pair<uint64_t, uint64_t>> read_quantifier() {
    if (skip("*")) return {{0, kUnbounded}};
    if (skip("+")) return {{1, kUnbounded}};
    if (skip("?")) return {{0, 1}};
    const std::string_view before = rest_;
    if (const auto least = skip("{") ? read_number(rest_.size(), 10) : std::nullopt) {
      const uint64_t most = skip(",") ? read_number(rest_.size(), 10).value_or(kUnbounded) : *least;
      if (most < *least) throw Unenforceable("it has a quantifier out of order");
      if (skip("}")) return {{*least, most}};
    }
    rest_ = before;
    return std::nullopt;
  }

  CharacterSet read_class() {
    const bool negated = skip("^");
    CharacterSet ranges;
    while (!skip("]")) {
      CharacterSet part = read_character();
      if (is_single(part) && !rest_.starts_with("-]") && skip("-")) {
        const CharacterSet last = read_character();
        if (!is_single(last) || last[0].last < part[0].first) {
          throw Unenforceable("it has a range out of order");
        }
        part[0].last = last[0].last;
      }
      ranges.insert(ranges.end(), part.begin(), part.end());
    }
    return negated ? all_but(ranges) : all_but(all_but(ranges));
  }

  CharacterSet read_character() {
    if (!skip("\\")) return only(take());
    switch (const char32_t code = take()) {
      case 'd': return kDigits;
      case 'D': return all_but(kDigits);
      case 'w': return kWordCharacters;
      case 'W': return all_but(kWordCharacters);
      case 's': return kSpaces;
      case 'S': return all_but(kSpaces);
      case 'f': return only('\f');
      case 'n': return only('\n');
      case 'r': return only('\r');
      case 't': return only('\t');
      case 'v': return only('\v');
      case 'x': return only(read_code(2));
      case 'u': return only(read_code(4));
      default:
        if (code >= 0x80 || std::isalnum(static_cast<int>(code)) == 0) return only(code);
        throw Unenforceable(fmt::format("it has the escape \\{}", static_cast<char>(code)));
    }
  }

  char32_t read_code(size_t digits) {
    const size_t before = rest_.size();
    const std::optional<uint64_t> code = read_number(digits, 16);
    if (!code || before - rest_.size() != digits || (*code >= 0xD800 && *code <= 0xDFFF)) {
      throw Unenforceable("it has an escape that is not a character");
    }
    return static_cast<char32_t>(*code);
  }

  std::optional<uint64_t> read_number(size_t most_digits, int base) {
    const std::string_view text = rest_.substr(0, most_digits);
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - text.data());
    return number;
  }

  char32_t take() {
    if (rest_.empty()) throw Unenforceable("it ends too early");
    const auto [code, size] = tokenizer::character_at(rest_, 0);
    rest_.remove_prefix(size);
    return code;
  }

  bool skip(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  std::string_view rest_;
};

}  // namespace

Expression parse_pattern(std::string_view pattern) {
  if (pattern.size() > kLongestPattern) throw Unenforceable("it is too long");
  return PatternParser(pattern).read_all();
}

}  // namespace quern::grammar
