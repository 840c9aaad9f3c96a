// Characters as the bytes that spell them.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "text/grammar/automaton.h"
#include "text/grammar/rules.h"

namespace quern::grammar {

/// Writes valid UTF-8 only.
class Speller {
 public:
  /// With `escapes`, as inside a JSON string.
  Speller(Rules& rules, bool escapes) : rules_(rules), escapes_(escapes) {}

  /// One of the automaton's texts. A character is escaped only if it must be.
  Node text(Node from, const Automaton& automaton);
  /// One character, with any escape that JSON has for it.
  Node any_character(Node from);

 private:
  void characters(Node from, char32_t first, char32_t last, Node to);
  void encoded(Node from, char32_t first, char32_t last, Node to);
  Node escapes_for(uint64_t characters, Node to);
  Node before(uint8_t first, uint8_t last, Node to);
  Node one_of(Node from, std::string_view bytes);
  Node hex_digits(Node from, int count);

  Rules& rules_;
  bool escapes_;
  // The ends of spellings are shared by all that lead to the same node.
  std::map<std::tuple<uint8_t, uint8_t, Node>, Node> tails_;
  std::map<std::pair<uint64_t, Node>, Node> escape_tails_;
};

}  // namespace quern::grammar
