#include "cli/options/completions.h"

#include <fmt/format.h>

#include <array>

namespace quern::cli {
namespace {

// In a form that all three shells read.
std::string single_quoted(std::string_view text) {
  std::string result = "'";
  for (const char letter : text) result += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return result + "'";
}

std::string bash_script(std::span<const Outline> commands) {
  std::string names;
  std::string cases;
  for (const Outline& command : commands) {
    names += command.name + " ";
    std::string flags;
    for (const Outline::Flag& flag : command.flags) flags += flag.name + " ";
    cases += fmt::format("    {}) words='{}' ;;\n", command.name, flags);
  }
  return fmt::format(R"(_quern() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} words=
  case ${{COMP_WORDS[1]}} in
{}  esac
  [[ $typed == -* ]] || words=
  ((COMP_CWORD > 1)) || words='{}--help --version'
  COMPREPLY=($(compgen -W "$words" -- "$typed"))
}}
complete -o default -F _quern quern
)",
                     cases, names);
}

std::string zsh_script(std::span<const Outline> commands) {
  std::string names;
  std::string cases;
  for (const Outline& command : commands) {
    names += " " + single_quoted(command.name + ":" + command.help);
    std::string flags;
    for (const Outline::Flag& flag : command.flags)
      flags += " " + single_quoted(flag.name + ":" + flag.help);
    cases += fmt::format("  {}) choices=({} ) ;;\n", command.name, flags);
  }
  return fmt::format(R"(#compdef quern
local -a choices
case $words[2] in
{}esac
((CURRENT > 2)) || choices=({} )
if ((CURRENT == 2)) || [[ $PREFIX == -* ]]; then _describe quern choices; else _files; fi
)",
                     cases, names);
}

std::string fish_script(std::span<const Outline> commands) {
  std::string script;
  for (const Outline& command : commands) {
    script += fmt::format("complete -c quern -f -n __fish_use_subcommand -a {} -d {}\n",
                          command.name, single_quoted(command.help));
    for (const Outline::Flag& flag : command.flags) {
      const bool is_long = flag.name.starts_with("--");
      script += fmt::format("complete -c quern -n '__fish_seen_subcommand_from {}' {} {}{} -d {}\n",
                            command.name, is_long ? "-l" : "-s", flag.name.substr(is_long ? 2 : 1),
                            flag.takes_value ? " -r" : "", single_quoted(flag.help));
    }
  }
  return script;
}

}  // namespace

std::string completion_script(FlagValue shell, std::span<const Outline> commands) {
  constexpr std::array kWriters{bash_script, zsh_script, fish_script};
  return kWriters[shell.choice({"bash", "zsh", "fish"})](commands);
}

}  // namespace quern::cli
