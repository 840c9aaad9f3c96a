// The logic of a schema's text: $ref, allOf, anyOf and oneOf, and what becomes of a keyword that
// cannot be enforced.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "text/grammar/json_input.h"
#include "text/grammar/schema.h"

namespace quern::grammar {

/// Subschemas that must all hold.
using Parts = std::vector<const Json*>;

class SchemaDocument {
 public:
  using Reader = std::function<void(const Json&)>;

  SchemaDocument(const Json& root, const SchemaSource& source, Budget& budget)
      : root_(root), source_(source), budget_(budget) {}

  /// The ways to meet `parts`. In each, only the parts' own keywords are left to be read.
  std::vector<Parts> alternatives(const Parts& parts);

  /// Reads the keyword wherever it is given. `reader` refuses a value by throwing Unenforceable, or
  /// by taking it for the wrong type.
  void read(const Parts& parts, const char* keyword, const Reader& reader) const;
  /// An error if the schema is strict.
  void cannot_enforce(std::string_view keyword, std::string_view reason) const;

  /// The subschemas with a oneOf that were met since the last call.
  Parts take_new_one_ofs() { return std::exchange(new_one_ofs_, {}); }

 private:
  struct Branching {
    Parts parts;
    std::vector<const Json*> undecided;  // lists of branches
  };

  bool include(const Json& schema, Branching& branching);
  void check_keywords(const Json& schema) const;
  const Json& resolve(const std::string& reference) const;

  const Json& root_;
  const SchemaSource& source_;
  Budget& budget_;
  std::set<const Json*> met_one_ofs_;
  Parts new_one_ofs_;
};

/// These point at `value`, or throw Unenforceable if it is something else.
const Json* as_schema(const Json& value);
const Json* as_schemas(const Json& value);

}  // namespace quern::grammar
