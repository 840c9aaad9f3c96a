// The command line's parser. CLI11 is slow to compile, so it stays behind these classes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cli/values.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace quern::cli {

/// An argument that has been added, and may be tied to others.
class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  void required() const;
  void needs(Option other) const;
  Option excludes(Option other) const;

 private:
  CLI::Option* option_;
};

/// Adds a command's arguments. Values reach their readers exactly as they were typed.
class Arguments {
 public:
  using Reader = std::function<void(FlagValue)>;

  explicit Arguments(CLI::App* app, std::string group = "OPTIONS")
      : app_(app), group_(std::move(group)) {}

  Arguments in_group(const std::string& group) const { return Arguments(app_, group); }

  Option value(const std::string& names, const std::string& kind, const std::string& help,
               const Reader& read) const;

  template <typename Text>
  Option text(const std::string& names, const std::string& kind, const std::string& help,
              Text& target) const {
    return value(names, kind, help,
                 [&target](FlagValue given) { target = std::string(given.text); });
  }

  /// Takes all the remaining positional arguments.
  void rest(const std::string& name, const std::string& help, const Reader& read) const;
  void number(const std::string& names, const std::string& help,
              std::optional<float>& target) const;
  Option flag(const std::string& name, const std::string& help, bool& target) const;

 private:
  CLI::App* app_;
  std::string group_;
};

/// What a shell needs to complete a command.
struct Outline {
  struct Flag {
    std::string name;  // "--temp", "-n"
    std::string help;
    bool takes_value = false;
  };

  std::string name;
  std::string help;
  std::vector<Flag> flags;
};

class CommandLine {
 public:
  CommandLine();
  ~CommandLine();

  /// `on_chosen` is called once the command's arguments have been read.
  Arguments add_command(const std::string& name, const std::string& help,
                        const std::function<void()>& on_chosen);

  std::vector<Outline> outline() const;

  /// Reads what follows the program's name. Gives the text that --help or --version asks for, or
  /// nothing if a command was chosen.
  std::optional<std::string> parse(std::span<const char* const> typed);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace quern::cli
