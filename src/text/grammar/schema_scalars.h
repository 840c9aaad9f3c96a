// The keywords for strings and numbers.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "text/grammar/numbers.h"
#include "text/grammar/schema_document.h"

namespace quern::grammar {

/// What enum and const leave to choose from. None if there is neither.
using Values = std::optional<std::vector<const Json*>>;

Counts read_counts(const SchemaDocument& document, const Parts& parts, const char* least,
                   const char* most);

/// Of `values`, each function takes those of its own type.
class ScalarReader {
 public:
  ScalarReader(const SchemaDocument& document, Budget& budget)
      : document_(document), budget_(budget) {}

  Form strings(const Parts& parts, const Values& values);
  Form numbers(const Parts& parts, const Values& values, bool whole);

 private:
  const Automaton& cached_matching(const std::string& pattern);

  const SchemaDocument& document_;
  Budget& budget_;
  std::map<std::string, Automaton> patterns_;
  std::map<NumberRange, Automaton> ranges_;
};

}  // namespace quern::grammar
