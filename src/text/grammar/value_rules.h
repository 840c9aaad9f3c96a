// The rules for the values of a schema.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "text/grammar/rules.h"
#include "text/grammar/schema.h"
#include "text/grammar/spelling.h"

namespace quern::grammar {

struct ValueSyntax {
  /// If given, the syntax is Gemma 4's and not JSON: this mark stands around strings, which have no
  /// escapes; keys are bare; and there is no white space.
  std::optional<TokenId> quote;
  bool keeps_order = true;  // properties come as they are declared, rather than in any order
};

/// Each public function gives the node that follows what it adds.
class ValueRules {
 public:
  ValueRules(Rules& rules, const ValueSyntax& syntax);

  Node value(Node from, const Schema& schema);
  /// Nothing, a space, or one or two line breaks and some indentation.
  Node space(Node from);

 private:
  Node choice(Node from, Choice choice);
  bool is_possible(Choice choice) const { return !schema_->choices[choice].empty(); }

  Node write(Node from, const Scalar& scalar);
  Node write(Node from, const AnyString& string);
  Node write(Node from, const SomeString& string);
  Node write(Node from, const Array& array);
  Node write(Node from, const Object& object);

  void other_items(Node from, Choice item, Counts counts, Node closing);
  void members_in_order(Node from, const Object& object, Node closing);
  void members_in_any_order(Node from, const Object& object, Node closing);
  Node member(Node from, const Property& property);
  Node other_member(Node from, const Object& object);
  Node after_key(Node from, Choice value);
  Node quote(Node from);
  Node comma(Node from) { return space(rules_.literal(from, ",")); }

  Rules& rules_;
  ValueSyntax syntax_;
  Speller in_strings_;
  Speller bare_;
  Node space_rule_;
  const Schema* schema_ = nullptr;  // the one being written
  std::map<int, Node> form_rules_;
  std::vector<int> unwritten_;
};

}  // namespace quern::grammar
