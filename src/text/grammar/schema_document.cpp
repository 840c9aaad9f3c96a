#include "text/grammar/schema_document.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace quern::grammar {
namespace {

// It bounds the recursion through references too.
constexpr size_t kMostParts = 256;

constexpr const char* kUnenforced[] = {"not",
                                       "if",
                                       "contains",
                                       "uniqueItems",
                                       "unevaluatedItems",
                                       "patternProperties",
                                       "propertyNames",
                                       "minProperties",
                                       "maxProperties",
                                       "dependencies",
                                       "dependentRequired",
                                       "dependentSchemas",
                                       "unevaluatedProperties",
                                       "$dynamicRef",
                                       "$recursiveRef"};

/// Generators of schemas write these where they mean no limit.
bool says_nothing(std::string_view keyword, const Json& value) {
  if (keyword == "uniqueItems") return value == false;
  if (keyword == "minProperties") return value == 0;
  return keyword == "propertyNames" && value == Json{{"type", "string"}};
}

bool has(const Parts& parts, const Json& schema) {
  return std::ranges::find(parts, &schema) != parts.end();
}

}  // namespace

const Json* as_schema(const Json& value) {
  if (!value.is_object() && !value.is_boolean()) throw Unenforceable("expected a schema");
  return &value;
}

const Json* as_schemas(const Json& value) {
  if (!value.is_array()) throw Unenforceable("expected a list of schemas");
  for (const Json& schema : value) as_schema(schema);
  return &value;
}

std::vector<Parts> SchemaDocument::alternatives(const Parts& parts) {
  std::vector<Branching> pending(1);
  for (const Json* part : parts) {
    if (!include(*part, pending[0])) return {};
  }
  std::vector<Parts> found;
  while (!pending.empty()) {
    Branching branching = std::move(pending.back());
    pending.pop_back();
    std::erase_if(branching.undecided, [&](const Json* branches) {
      budget_.spend(branches->size() / 8 + 1);
      return std::ranges::any_of(*branches,
                                 [&](const Json& branch) { return has(branching.parts, branch); });
    });
    if (branching.undecided.empty()) {
      found.push_back(std::move(branching.parts));
      continue;
    }
    for (const Json& branch : *branching.undecided.back()) {
      budget_.spend(branching.parts.size());
      Branching next = branching;
      next.undecided.pop_back();
      if (include(branch, next)) pending.push_back(std::move(next));
    }
  }
  return found;
}

/// Adds `schema` and all that it demands outright. False if nothing can meet that.
bool SchemaDocument::include(const Json& schema, Branching& branching) {
  budget_.spend(schema.size() + 4);
  if (schema.is_boolean()) return schema.get<bool>();
  if (has(branching.parts, schema)) return true;
  if (branching.parts.size() == kMostParts) {
    fail(Fault::bad_input, "{}: more than {} subschemas apply to one value", source_.name,
         kMostParts);
  }
  branching.parts.push_back(&schema);
  check_keywords(schema);
  Parts demanded;
  read({&schema}, "$ref", [&](const Json& reference) {
    demanded.push_back(&resolve(reference.get_ref<const std::string&>()));
  });
  read({&schema}, "allOf", [&](const Json& list) {
    for (const Json& part : *as_schemas(list)) demanded.push_back(&part);
  });
  read({&schema}, "anyOf",
       [&](const Json& list) { branching.undecided.push_back(as_schemas(list)); });
  read({&schema}, "oneOf", [&](const Json& list) {
    branching.undecided.push_back(as_schemas(list));
    if (met_one_ofs_.insert(&schema).second) new_one_ofs_.push_back(&schema);
  });
  return std::ranges::all_of(demanded, [&](const Json* part) { return include(*part, branching); });
}

void SchemaDocument::check_keywords(const Json& schema) const {
  if (!source_.strict) return;
  for (const char* keyword : kUnenforced) {
    const auto value = schema.find(keyword);
    if (value != schema.end() && !says_nothing(keyword, *value)) {
      cannot_enforce(keyword, "it is not supported");
    }
  }
}

const Json& SchemaDocument::resolve(const std::string& reference) const {
  if (reference == "#") return root_;
  if (reference.starts_with("#/")) {
    const Json::json_pointer pointer(reference.substr(1));
    if (root_.contains(pointer)) {
      budget_.spend(root_.at(pointer.parent_pointer()).size() / 8);
      return *as_schema(root_.at(pointer));
    }
  }
  throw Unenforceable(fmt::format("{:?} is not in this schema", reference.substr(0, 80)));
}

void SchemaDocument::read(const Parts& parts, const char* keyword, const Reader& reader) const {
  for (const Json* part : parts) {
    budget_.spend(part->size() / 8);
    const auto value = part->find(keyword);
    if (value == part->end()) continue;
    try {
      reader(*value);
    } catch (const Unenforceable& error) {
      cannot_enforce(keyword, error.what());
    } catch (const Json::exception&) {
      cannot_enforce(keyword, "its value is malformed");
    }
  }
}

void SchemaDocument::cannot_enforce(std::string_view keyword, std::string_view reason) const {
  if (!source_.strict) return;
  fail(Fault::unsupported, "{}: cannot enforce \"{}\": {}; change it, or turn strict off",
       source_.name, keyword, reason);
}

}  // namespace quern::grammar
