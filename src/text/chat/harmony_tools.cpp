// Functions as the openai-harmony library declares them, to the last space. Where it would write
// `any` for a reference, an anyOf, an enum or a const, the model is told what they hold.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/json_shape.h"
#include "text/chat/harmony.h"
#include "text/chat/tools.h"
#include "text/grammar/json_input.h"
#include "text/jinja/printing.h"

namespace quern {
namespace {

using jinja::Type;
using jinja::Value;

// References could otherwise multiply a small schema without end.
constexpr size_t kMostExpandedTypes = 2000;
constexpr size_t kMostExpandedBytes = 1 << 20;

/// Undefined unless `schema` has it.
Value field(const Value& schema, std::string_view name) {
  const Value* value = schema.is(Type::dict) ? lookup(schema.dict(), name) : nullptr;
  return value ? *value : Value();
}

std::string text_of(const Value& value) {
  return value.is(Type::text) ? std::string(value.text().view()) : "";
}

jinja::List list_of(const Value& value) {
  return value.is(Type::list) ? value.list() : jinja::List();
}

std::string json_of(const Value& value) {
  const jinja::JsonStyle dense{.item_separator = jinja::Text(","),
                               .key_separator = jinja::Text(":")};
  return std::string(to_json(value, dense).view());
}

std::string comment(std::string_view indent, std::string_view text) {
  return text.empty() ? "" : fmt::format("{}// {}\n", indent, text);
}

std::string default_of(const Value& schema) {
  const Value value = field(schema, "default");
  if (value.is(Type::undefined)) return "";
  if (!value.is(Type::text)) return "default: " + json_of(value);
  return fmt::format("default: {0}{1}{0}", field(schema, "enum").truthy() ? "" : "\"",
                     text_of(value));
}

std::string remarks(std::string_view description, const Value& schema) {
  const std::string fallback = default_of(schema);
  if (description.empty() && fallback.empty()) return "";
  return fmt::format(" // {}{}{}", description, description.empty() || fallback.empty() ? "" : " ",
                     fallback);
}

template <typename Write>
std::string union_of(const jinja::List& members, const Write& write) {
  std::vector<std::string> written;
  for (const Value& member : members) written.push_back(write(member));
  std::erase(written, "");
  return fmt::to_string(fmt::join(written, " | "));
}

class TypeWriter {
 public:
  explicit TypeWriter(Value root) : root_(std::move(root)) {}

  std::string type(const Value& schema, const std::string& indent) {
    ++types_;
    ++depth_;
    const std::string text = known_type(schema, indent);
    --depth_;
    return text.empty() ? "any" : text;
  }

 private:
  std::string known_type(const Value& schema, const std::string& indent) {
    if (field(schema, "oneOf").is(Type::list)) {
      std::string text;
      for (const Value& variant : list_of(field(schema, "oneOf"))) {
        text += "\n" + alternative(variant, text_of(field(variant, "description")), indent);
      }
      return text;
    }
    const Value kind = field(schema, "type");
    if (kind.is(Type::list)) {
      return union_of(kind.list(), [](const Value& name) {
        return text_of(name) == "integer" ? "number" : text_of(name);
      });
    }
    std::string name = text_of(kind);
    if (name == "object") return object(schema, indent);
    if (name == "string") return string(schema);
    if (name == "integer" || name == "number") return "number";
    if (name == "boolean") return name;
    if (name != "array") return untyped(schema, indent);
    const Value items = field(schema, "items");
    return items.is(Type::undefined) ? "Array<any>" : type(items, indent) + "[]";
  }

  static std::string string(const Value& schema) {
    const std::string words = union_of(list_of(field(schema, "enum")), [](const Value& word) {
      return word.is(Type::text) ? '"' + text_of(word) + '"' : "";
    });
    return words.empty() ? "string" : words;
  }

  std::string untyped(const Value& schema, const std::string& indent) {
    if (const Value value = field(schema, "const"); !value.is(Type::undefined))
      return json_of(value);
    if (field(schema, "enum").truthy()) return union_of(list_of(field(schema, "enum")), json_of);
    if (field(schema, "$ref").truthy()) return referred(text_of(field(schema, "$ref")), indent);
    return union_of(list_of(field(schema, "anyOf")), [&](const Value& branch) {
      return text_of(field(branch, "type")) == "null" ? "null" : type(branch, indent);
    });
  }

  std::string referred(const std::string& reference, const std::string& indent) {
    if (!reference.starts_with("#/") || std::ranges::count(expanding_, reference) > 0 ||
        types_ > kMostExpandedTypes || expanded_bytes_ > kMostExpandedBytes ||
        depth_ > kDeepestJson) {
      return "";
    }
    Value target = root_;
    for (const auto step : std::string_view(reference).substr(2) | std::views::split('/')) {
      target = field(target, std::string_view(step.begin(), step.end()));
    }
    expanded_bytes_ += to_text(target).size();
    expanding_.push_back(reference);
    std::string text = type(target, indent);
    expanding_.pop_back();
    return text;
  }

  std::string nullable_type(const Value& schema, const std::string& indent) {
    const std::string text = type(schema, indent);
    const bool adds_null = field(schema, "nullable").truthy() && text.find("null") == text.npos;
    return adds_null ? text + " | null" : text;
  }

  std::string alternative(const Value& variant, std::string_view description,
                          const std::string& indent) {
    return indent + " | " + nullable_type(variant, indent + "   ") + remarks(description, variant);
  }

  std::string object(const Value& schema, const std::string& indent) {
    std::string text = comment(indent, text_of(field(schema, "description"))) + "{\n";
    std::set<std::string> required;
    for (const Value& name : list_of(field(schema, "required"))) {
      if (name.is(Type::text)) required.insert(text_of(name));
    }
    const Value properties = field(schema, "properties");
    for (const auto& [name, value] :
         properties.is(Type::dict) ? properties.dict() : jinja::Dict()) {
      const std::string key = text_of(name);
      text += property(key + (required.contains(key) ? ":" : "?:"), value, indent);
    }
    return text + indent + "}";
  }

  std::string property(const std::string& label, const Value& schema, const std::string& indent) {
    std::string text = comment(indent, text_of(field(schema, "title")));
    if (!text.empty()) text += indent + "//\n";
    const std::string description = text_of(field(schema, "description"));
    const bool is_union = field(schema, "oneOf").is(Type::list);
    if (!is_union) text += comment(indent, description);
    const jinja::List examples = list_of(field(schema, "examples"));
    if (!examples.empty()) text += comment(indent, "Examples:");
    for (const Value& example : examples) {
      if (example.is(Type::text)) text += comment(indent, "- \"" + text_of(example) + '"');
    }
    if (is_union) return text + union_property(label, schema, description, indent);
    return fmt::format("{}{}{} {},{}\n", text, indent, label,
                       nullable_type(schema, indent + "    "), remarks("", schema));
  }

  std::string union_property(const std::string& label, const Value& schema,
                             const std::string& description, const std::string& indent) {
    const jinja::List variants = list_of(field(schema, "oneOf"));
    const bool is_repeated =
        !variants.empty() && text_of(field(variants[0], "description")) == description;
    std::string text = comment(indent, is_repeated ? "" : description) +
                       comment(indent, default_of(schema)) + indent + label + "\n";
    for (const Value& variant : variants) {
      const std::string own = text_of(field(variant, "description"));
      const bool is_left_out =
          own == description || (&variant == variants.data() && !description.empty());
      text += alternative(variant, is_left_out ? "" : own, indent) + "\n";
    }
    return text + indent + ",\n";
  }

  Value root_;
  std::vector<std::string> expanding_;
  size_t types_ = 0;
  size_t expanded_bytes_ = 0;
  int depth_ = 0;
};

std::string declaration(const Value& function) {
  std::string text;
  std::string description = text_of(field(function, "description"));
  if (description.ends_with('\n')) description.pop_back();
  for (const auto line : description | std::views::split('\n')) {
    text += fmt::format("// {}\n", std::string_view(line.begin(), line.end()));
  }
  const Value parameters = field(function, "parameters");
  return fmt::format(
      "{}type {} = ({}) => any;\n\n", text, text_of(field(function, "name")),
      parameters.is_given() ? "_: " + TypeWriter(parameters).type(parameters, "") : "");
}

}  // namespace

std::string harmony_tools(std::span<const Tool> tools) {
  std::string text = "# Tools\n\n## functions\n\nnamespace functions {\n\n";
  for (const Value& tool : list_of(declarations_of(tools))) {
    text += declaration(field(tool, "function"));
  }
  return text + "} // namespace functions";
}

}  // namespace quern
