#include "text/grammar/pattern.h"

#include <algorithm>
#include <set>

#include "text/grammar/pattern_syntax.h"

namespace quern::grammar {
namespace {

using Kind = Expression::Kind;
using Places = std::vector<int>;  // ascending

/// A pattern as a nondeterministic automaton, by Thompson's construction.
class Search {
 public:
  Search(const Expression& expression, Budget& budget) : budget_(budget) {
    const int before = add();
    found_ = add();
    for (const int place : {before, found_}) places_[place].read(anything_, place);
    link(write(expression, after(before)), found_);
  }

  Automaton automaton() {
    // The start has a key of its own, since only there does ^ hold.
    return explore(Places{}, budget_, [&](const Places& key, const auto& step) {
      const bool at_start = key.empty();
      const Places here = at_start ? closure({0}, true, false) : key;
      const std::vector<char32_t> edges = edges_of_sets(here);
      for (size_t i = 0; i + 1 < edges.size(); ++i) {
        step(edges[i], edges[i + 1] - 1, after_reading(here, edges[i]));
      }
      return closure(here, at_start, true) == Places{found_};
    });
  }

 private:
  struct Place {
    const CharacterSet* characters = nullptr;
    int after_character = 0;
    std::vector<int> links;
    Kind anchor = Kind::sequence;  // `start` or `end` if its links hold only there

    void read(const CharacterSet& set, int to) {
      characters = &set;
      after_character = to;
    }
  };

  int add() {
    constexpr size_t kMostPlaces = 50'000;
    if (places_.size() == kMostPlaces) throw Unenforceable("it repeats too often");
    budget_.spend(2);
    places_.emplace_back();
    return static_cast<int>(places_.size()) - 1;
  }

  void link(int from, int to) { places_[from].links.push_back(to); }

  int after(int from) {
    const int place = add();
    link(from, place);
    return place;
  }

  /// Gives the place at which the expression has matched.
  int write(const Expression& expression, int from) {
    if (expression.kind == Kind::repeat) return write_repeat(expression, from);
    const int start = after(from);
    const int end = add();
    if (expression.kind == Kind::character) {
      places_[start].read(expression.characters, end);
    } else if (expression.kind == Kind::choice) {
      for (const Expression& part : expression.parts) link(write(part, start), end);
    } else {
      places_[start].anchor = expression.kind;
      int place = start;
      for (const Expression& part : expression.parts) place = write(part, place);
      link(place, end);
    }
    return end;
  }

  int write_repeat(const Expression& repeat, int from) {
    const Expression& part = repeat.parts[0];
    for (uint64_t count = 0; count < repeat.least; ++count) from = write(part, from);
    if (repeat.most == kUnbounded) {
      const int loop = after(from);
      link(write(part, loop), loop);
      return after(loop);
    }
    const int end = after(from);
    for (uint64_t count = repeat.least; count < repeat.most; ++count) {
      from = write(part, from);
      link(from, end);
    }
    return end;
  }

  /// The places that matter among those reached without reading. After a match, no others do.
  Places closure(std::vector<int> pending, bool at_start, bool at_end) {
    std::set<int> seen;
    while (!pending.empty()) {
      const int number = pending.back();
      pending.pop_back();
      budget_.spend(1);
      if (number == found_) return {found_};
      const Place& place = places_[number];
      const bool holds =
          place.anchor == Kind::start ? at_start : place.anchor != Kind::end || at_end;
      if (seen.insert(number).second && holds) {
        pending.insert(pending.end(), place.links.begin(), place.links.end());
      }
    }
    Places kept;
    for (const int place : seen) {
      if (places_[place].characters || places_[place].anchor == Kind::end) kept.push_back(place);
    }
    return kept;
  }

  /// Between two neighbours of the result, all characters lead to the same places.
  std::vector<char32_t> edges_of_sets(const Places& places) {
    std::set<char32_t> edges;
    for (const int place : places) {
      if (!places_[place].characters) continue;
      budget_.spend(places_[place].characters->size());
      for (const auto& [first, last] : *places_[place].characters) edges.insert({first, last + 1});
    }
    return {edges.begin(), edges.end()};
  }

  Places after_reading(const Places& places, char32_t code) {
    budget_.spend(places.size());
    std::vector<int> reached;
    for (const int number : places) {
      const Place& place = places_[number];
      if (place.characters && tokenizer::is_within(*place.characters, code)) {
        reached.push_back(place.after_character);
      }
    }
    return closure(std::move(reached), false, false);
  }

  const CharacterSet anything_ = {{0, kLastCharacter}};
  Budget& budget_;
  std::vector<Place> places_;  // place 0 passes over the text before a match
  int found_ = 0;
};

std::string date_pattern() {
  const std::string leap_pair = "(0[48]|[2468][048]|[13579][26])";
  return R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
         R"(|(0[13578]|1[02])-31)|([1-9]\d)" +
         leap_pair + "|([2468][048]|[13579][26])00)-02-29)";
}

/// Eight groups, or fewer around one "::".
std::string ipv6_pattern() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    return most == 0 ? "" : fmt::format("{0}(:{0}){{{1},{2}}}", group, least - 1, most - 1);
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before < 8; ++before) {
    pattern += fmt::format("|{}::({})?", groups(before, before), groups(1, 7 - before));
  }
  return pattern;
}

}  // namespace

Automaton matching(std::string_view pattern, Budget& budget) {
  const Expression expression = parse_pattern(pattern);
  return Search(expression, budget).automaton();
}

std::string pattern_of_format(std::string_view format) {
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  const std::string period = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  const std::string host = label + R"((\.)" + label + ")*";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string segment = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string query = "(" + segment + "|[/?])*";
  const std::pair<std::string_view, std::string> patterns[] = {
      {"date", date_pattern()},
      {"time", time},
      {"date-time", date_pattern() + "T" + time},
      {"duration",
       R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + period + ")?|" + period + R"(|\d+W))"},
      {"email", R"([\w+-]+(\.[\w+-]+)*@)" + label + R"(\.)" + host},
      {"hostname", host},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"ipv6", ipv6_pattern()},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"uri", "[a-z][a-z0-9+.-]*:(//(" + host + R"((:\d{1,5})?)?|)" + segment + "+)(/" + segment +
                  R"(*)*(\?)" + query + ")?(#" + query + ")?"}};
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return "^(" + pattern + ")$";
  }
  throw Unenforceable(fmt::format("the format {:?} is not known", format.substr(0, 40)));
}

}  // namespace quern::grammar
