#include "cli/options/arguments.h"

#include <CLI/CLI.hpp>

#include "base/error.h"

namespace quern::cli {
namespace {

// CLI11 reads "[[aabb]]" as "[ab]", and drops "++". A zero byte, which no argument can hold, hides
// them from it. It wants the last argument first.
std::vector<std::string> shielded(std::span<const char* const> typed) {
  std::vector<std::string> arguments(typed.rbegin(), typed.rend());
  for (std::string& argument : arguments) {
    if (argument.ends_with("]]") || argument == "++") argument += '\0';
  }
  return arguments;
}

/// Follows an option with the kind of its value, and nothing else.
class PlainFormatter final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_expected() == 0 ? "" : " " + option->get_type_name();
  }
};

}  // namespace

void Option::required() const {
  option_->required();
}

void Option::needs(Option other) const {
  option_->needs(other.option_);
}

Option Option::excludes(Option other) const {
  return Option(option_->excludes(other.option_));
}

Option Arguments::value(const std::string& names, const std::string& kind, const std::string& help,
                        const Reader& read) const {
  const std::string flag = names.substr(0, names.find(','));
  const auto on_value = [flag, read](const CLI::results_t& texts) {
    const std::string_view text = texts.back();
    read({flag, text.substr(0, text.find('\0'))});
    return true;
  };
  return Option(app_->add_option(names, on_value, help)
                    ->type_name(kind)
                    ->group(group_)
                    ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
                    ->trigger_on_parse());
}

// CLI11's own lists would split "[a, b]" in two, so this is one value, emptied after each use.
void Arguments::rest(const std::string& name, const std::string& help, const Reader& read) const {
  value(name, "", help, [app = app_, name, read](FlagValue given) {
    read(given);
    app->get_option(name)->clear();
  });
}

void Arguments::number(const std::string& names, const std::string& help,
                       std::optional<float>& target) const {
  value(names, "X", help, [&target](FlagValue given) { target = given.number(); });
}

Option Arguments::flag(const std::string& name, const std::string& help, bool& target) const {
  return Option(app_->add_flag_callback(name, [&target] { target = true; }, help)->group(group_));
}

CommandLine::CommandLine()
    : app_(std::make_unique<CLI::App>("Runs open models from their files as published.", "quern")) {
  app_->set_version_flag("--version", "quern " QUERN_VERSION);
  app_->formatter(std::make_shared<PlainFormatter>());
  app_->require_subcommand(0, 1);
}

CommandLine::~CommandLine() = default;

Arguments CommandLine::add_command(const std::string& name, const std::string& help,
                                   const std::function<void()>& on_chosen) {
  return Arguments(app_->add_subcommand(name, help)->callback(on_chosen));
}

std::vector<Outline> CommandLine::outline() const {
  std::vector<Outline> commands;
  for (const CLI::App* command : std::as_const(*app_).get_subcommands(nullptr)) {
    Outline& outline = commands.emplace_back(command->get_name(), command->get_description());
    for (const CLI::Option* option : command->get_options()) {
      const auto add = [&](const char* dashes, const std::vector<std::string>& names) {
        for (const std::string& name : names) {
          outline.flags.push_back(
              {dashes + name, option->get_description(), option->get_expected() > 0});
        }
      };
      add("--", option->get_lnames());
      add("-", option->get_snames());
    }
  }
  return commands;
}

std::optional<std::string> CommandLine::parse(std::span<const char* const> typed) {
  // Set after the commands are added, which would inherit it.
  app_->footer("`quern COMMAND --help` lists a command's options.");
  try {
    app_->parse(shielded(typed));
  } catch (const CLI::CallForHelp&) {
    return app_->help();
  } catch (const CLI::CallForVersion&) {
    return app_->version() + "\n";
  } catch (const CLI::ParseError& error) {
    for (const CLI::App* begun : app_->get_subcommands()) {
      fail(Fault::usage, "{}: see `quern {} --help`", error.what(), begun->get_name());
    }
  }
  if (app_->get_subcommands().empty()) {
    fail(Fault::usage, "expected a command, as in `quern run MODEL PROMPT`{}: see `quern --help`",
         typed.empty() ? "" : fmt::format(", not '{}'", typed.front()));
  }
  return std::nullopt;
}

}  // namespace quern::cli
