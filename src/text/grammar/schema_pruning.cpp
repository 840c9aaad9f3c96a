#include "text/grammar/schema_pruning.h"

#include <algorithm>

namespace quern::grammar {
namespace {

/// Whether a form has a value, given the forms that are known to have one.
class Possibility {
 public:
  Possibility(const Schema& schema, const std::vector<bool>& known, Budget& budget)
      : schema_(schema), known_(known), budget_(budget) {}

  bool operator()(const Scalar& scalar) const { return !scalar.spellings.empty(); }
  bool operator()(const SomeString& string) const { return !string.texts.empty(); }
  bool operator()(const AnyString& string) const {
    return string.length.least <= string.length.most;
  }

  bool operator()(const Array& array) const {
    const auto [least, most] = array.length;
    for (size_t i = 0; i < std::min<uint64_t>(least, array.first_items.size()); ++i) {
      if (!has_value(array.first_items[i])) return false;
    }
    return least <= most && (least <= array.first_items.size() || has_value(array.other_items));
  }

  bool operator()(const Object& object) const {
    budget_.spend(object.properties.size());
    return std::ranges::all_of(object.properties, [&](const Property& property) {
      return !property.required || has_value(property.value);
    });
  }

 private:
  bool has_value(Choice choice) const {
    budget_.spend(schema_.choices[choice].size() / 8 + 1);
    return std::ranges::any_of(schema_.choices[choice], [&](int form) { return known_[form]; });
  }

  const Schema& schema_;
  const std::vector<bool>& known_;
  Budget& budget_;
};

}  // namespace

void drop_impossible_forms(Schema& schema, Budget& budget) {
  std::vector<bool> possible(schema.forms.size());
  const Possibility is_possible(schema, possible, budget);
  for (bool changed = true; changed;) {
    changed = false;
    budget.spend(possible.size());
    // A form's members mostly come after it, so going backwards takes few passes.
    for (size_t form = possible.size(); form-- > 0;) {
      if (!possible[form] && std::visit(is_possible, schema.forms[form])) {
        possible[form] = changed = true;
      }
    }
  }
  for (std::vector<int>& choice : schema.choices) {
    std::erase_if(choice, [&](int form) { return !possible[form]; });
  }
}

}  // namespace quern::grammar
