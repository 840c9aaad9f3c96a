#include "text/grammar/schema.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "text/grammar/schema_document.h"
#include "text/grammar/schema_pruning.h"
#include "text/grammar/schema_scalars.h"

namespace quern::grammar {
namespace {

// Sets of types, as bits.
constexpr int kNull = 1;
constexpr int kBoolean = 2;
constexpr int kInteger = 4;
constexpr int kNumber = 8 | kInteger;
constexpr int kString = 16;
constexpr int kArray = 32;
constexpr int kObject = 64;
constexpr int kAnyType = 127;

using TypeTable = std::map<std::string_view, int>;

const TypeTable kTypeNames = {{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                              {"number", kNumber}, {"string", kString},   {"array", kArray},
                              {"object", kObject}};

/// The type that each keyword is about.
const TypeTable kKeywords = {{"type", kAnyType},
                             {"enum", kAnyType},
                             {"const", kAnyType},
                             {"minimum", kNumber},
                             {"maximum", kNumber},
                             {"exclusiveMinimum", kNumber},
                             {"exclusiveMaximum", kNumber},
                             {"multipleOf", kNumber},
                             {"minLength", kString},
                             {"maxLength", kString},
                             {"pattern", kString},
                             {"format", kString},
                             {"items", kArray},
                             {"prefixItems", kArray},
                             {"minItems", kArray},
                             {"maxItems", kArray},
                             {"properties", kObject},
                             {"required", kObject},
                             {"additionalProperties", kObject}};

int types_mentioned(const Json& schema) {
  int types = 0;
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (const auto entry = kKeywords.find(keyword); entry != kKeywords.end()) {
      types |= entry->second;
    }
  }
  return types;
}

int types_named(const Json& names) {
  int types = 0;
  for (const Json& name : names) {  // a lone string iterates as itself
    const auto entry = kTypeNames.find(name.get_ref<const std::string&>());
    if (entry == kTypeNames.end()) throw Unenforceable("it names an unknown type");
    types |= entry->second;
  }
  if (types == 0) throw Unenforceable("it names no type");
  return types;
}

/// A schema for exactly this array or object, by its members.
Json members_of(const Json& value) {
  if (value.is_array()) {
    Json items = Json::array();
    for (const Json& item : value) items.push_back({{"const", item}});
    return {{"prefixItems", std::move(items)}, {"minItems", value.size()}, {"items", false}};
  }
  Json schema = {{"additionalProperties", false}};
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    schema["properties"][name] = {{"const", member}};
    schema["required"].push_back(name);
  }
  return schema;
}

Parts as_key(Parts parts) {
  std::ranges::sort(parts);
  parts.erase(std::ranges::unique(parts).begin(), parts.end());
  return parts;
}

/// A choice stands for a set of subschemas, and there are only so many, so recursion ends.
class SchemaReader {
 public:
  SchemaReader(const SchemaSource& source, Budget& budget)
      : source_(source),
        budget_(budget),
        root_(parse_json(source.text, source.name)),
        document_(root_, source, budget),
        scalars_(document_, budget) {}

  Schema read() && {
    if (!root_.is_object() && !root_.is_boolean()) {
      fail(Fault::bad_input, "{}: expected a JSON schema, which is an object", source_.name);
    }
    const Json any_object = {{"type", "object"}};
    choice_of(source_.only_objects ? Parts{&root_, &any_object} : Parts{&root_});
    while (schema_.choices.size() < wanted_.size()) read_next_choice();
    drop_impossible_forms(schema_, budget_);
    for (const Choice overlap : overlaps_) {
      if (schema_.choices[overlap].empty()) continue;
      document_.cannot_enforce("oneOf", "a value could match two of its branches, as anyOf allows");
    }
    if (schema_.choices[0].empty()) {
      fail(Fault::bad_input, "{}: no value can be generated that meets it", source_.name);
    }
    return std::move(schema_);
  }

 private:
  Choice choice_of(const Parts& parts) {
    budget_.spend(parts.size() + 4);
    const auto [entry, is_new] = choices_.try_emplace(as_key(parts), wanted_.size());
    if (is_new) wanted_.push_back(parts);
    return entry->second;
  }

  void read_next_choice() {
    std::vector<int> forms;
    for (Parts& parts : document_.alternatives(wanted_[schema_.choices.size()])) {
      std::erase_if(parts, [](const Json* part) { return types_mentioned(*part) == 0; });
      const auto [entry, is_new] = alternatives_.try_emplace(as_key(parts));
      if (is_new) entry->second = forms_of(parts);
      budget_.spend(entry->second.size());
      forms.insert(forms.end(), entry->second.begin(), entry->second.end());
    }
    std::ranges::sort(forms);
    forms.erase(std::ranges::unique(forms).begin(), forms.end());
    schema_.choices.push_back(std::move(forms));
    for (const Json* holder : document_.take_new_one_ofs()) {
      if (source_.strict) add_overlaps(*holder);
    }
  }

  /// A oneOf is generated as an anyOf, which is right if no two branches have a value in common.
  void add_overlaps(const Json& holder) {
    const Json& branches = holder.at("oneOf");
    for (size_t second = 1; second < branches.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        overlaps_.push_back(choice_of({&branches[first], &branches[second], &holder}));
      }
    }
  }

  std::vector<int> forms_of(const Parts& parts) {
    const int types = read_types(parts);
    const Values values = read_values(parts);
    std::vector<int> forms;
    const auto add = [&](Form form) { forms.push_back(number_of(std::move(form))); };
    if (types & (kNull | kBoolean)) add(words_among(values, types));
    if (types & kNumber) add(scalars_.numbers(parts, values, (types & kNumber) == kInteger));
    if (types & kString) add(scalars_.strings(parts, values));
    if (!values) {
      if (types & kArray) add(read_array(parts));
      if (types & kObject) add(read_object(parts));
      return forms;
    }
    for (const Json* value : *values) {
      if (value->is_array() && (types & kArray)) add(read_array(with_members(parts, *value)));
      if (value->is_object() && (types & kObject)) add(read_object(with_members(parts, *value)));
    }
    return forms;
  }

  int number_of(Form form) {
    const auto [entry, is_new] = forms_.try_emplace(form, schema_.forms.size());
    if (is_new) schema_.forms.push_back(std::move(form));
    return entry->second;
  }

  /// Without a type, a value has one that the other keywords are about.
  int read_types(const Parts& parts) const {
    int types = 0;
    for (const Json* part : parts) types |= types_mentioned(*part);
    if (types == 0) return kAnyType;
    document_.read(parts, "type", [&](const Json& names) { types &= types_named(names); });
    return types;
  }

  Values read_values(const Parts& parts) const {
    Values values;
    const auto narrow = [&](std::span<const Json> allowed) {
      budget_.spend(allowed.size() * (values ? values->size() : 1));
      if (values) {
        std::erase_if(*values, [&](const Json* value) {
          return std::find(allowed.begin(), allowed.end(), *value) == allowed.end();
        });
        return;
      }
      values.emplace();
      for (const Json& value : allowed) values->push_back(&value);
    };
    document_.read(parts, "const", [&](const Json& value) { narrow({&value, 1}); });
    document_.read(parts, "enum",
                   [&](const Json& list) { narrow(list.get_ref<const Json::array_t&>()); });
    return values;
  }

  Scalar words_among(const Values& values, int types) {
    std::vector<std::string> words;
    for (const Json& word : {Json(), Json(true), Json(false)}) {
      const auto is_word = [&](const Json* value) { return *value == word; };
      if (values && std::ranges::none_of(*values, is_word)) continue;
      if (types & (word.is_null() ? kNull : kBoolean)) words.push_back(word.dump());
    }
    return {any_of(words, budget_)};
  }

  Parts with_members(Parts parts, const Json& value) {
    const auto [entry, is_new] = members_.try_emplace(&value);
    if (is_new) {
      budget_.spend(8 * value.dump().size());
      entry->second = members_of(value);
    }
    parts.push_back(&entry->second);
    return parts;
  }

  Array read_array(const Parts& parts) {
    std::vector<Parts> first_items;
    Parts other_items;
    for (const Json* part : parts) {
      // Before draft 2020, a list in `items` is the prefix.
      const bool is_old = part->contains("items") && part->at("items").is_array();
      size_t position = 0;
      document_.read({part}, is_old ? "items" : "prefixItems", [&](const Json& list) {
        budget_.spend(list.size() * parts.size());
        first_items.resize(std::max(first_items.size(), as_schemas(list)->size()), other_items);
        for (const Json& item : list) first_items[position++].push_back(&item);
      });
      document_.read({part}, is_old ? "additionalItems" : "items", [&](const Json& item) {
        other_items.push_back(as_schema(item));
        while (position < first_items.size()) first_items[position++].push_back(&item);
      });
    }
    Array array{{}, choice_of(other_items), read_counts(document_, parts, "minItems", "maxItems")};
    for (const Parts& item : first_items) array.first_items.push_back(choice_of(item));
    return array;
  }

  struct Member {
    std::string_view name;
    Parts value;
    const Json* declared_by = nullptr;  // the last part to do so
    bool required = false;
  };

  /// In the order of their declarations.
  struct Members {
    std::vector<Member> named;
    std::map<std::string_view, size_t> positions;
    Parts others;

    Member& operator[](std::string_view name) {
      const auto [entry, is_new] = positions.try_emplace(name, named.size());
      if (is_new) named.push_back({name, others});
      return named[entry->second];
    }
  };

  void read_members(const Json& part, Members& members) const {
    document_.read({&part}, "properties", [&](const Json& properties) {
      for (const auto& [name, value] : properties.get_ref<const Json::object_t&>()) {
        budget_.spend(members.others.size() + 4);
        members[name].value.push_back(as_schema(value));
        members[name].declared_by = &part;
      }
    });
    // Patterns are not enforced, so no name is known to be additional.
    if (part.contains("patternProperties")) return;
    document_.read({&part}, "additionalProperties", [&](const Json& value) {
      budget_.spend(members.named.size());
      members.others.push_back(as_schema(value));
      for (Member& member : members.named) {
        if (member.declared_by != &part) member.value.push_back(&value);
      }
    });
  }

  Object read_object(const Parts& parts) {
    Members members;
    for (const Json* part : parts) read_members(*part, members);
    document_.read(parts, "required", [&](const Json& names) {
      budget_.spend(names.size() * (parts.size() + 4));
      for (const Json& name : names.get_ref<const Json::array_t&>()) {
        members[name.get_ref<const std::string&>()].required = true;
      }
    });
    Object object;
    for (const Member& member : members.named) {
      budget_.spend(member.name.size());
      object.properties.push_back(
          {std::string(member.name), choice_of(member.value), member.required});
    }
    // A schema that lists its properties gets no others unless it asks for them.
    const auto gives = [&](const char* keyword) {
      return std::ranges::any_of(parts, [&](const Json* part) { return part->contains(keyword); });
    };
    if (!gives("properties") || gives("additionalProperties") || gives("patternProperties")) {
      object.other_values = choice_of(members.others);
    }
    return object;
  }

  const SchemaSource& source_;
  Budget& budget_;
  const Json root_;
  SchemaDocument document_;
  ScalarReader scalars_;
  Schema schema_;
  std::vector<Parts> wanted_;  // for each choice, read or not
  std::map<Parts, Choice> choices_;
  std::map<Parts, std::vector<int>> alternatives_;
  std::map<Form, int> forms_;
  std::map<const Json*, Json> members_;
  std::vector<Choice> overlaps_;
};

}  // namespace

Schema read_schema(const SchemaSource& source, Budget& budget) {
  return SchemaReader(source, budget).read();
}

}  // namespace quern::grammar
