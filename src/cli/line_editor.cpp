#include "cli/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <cstdlib>

#include "base/terminal.h"
#include "cli/console.h"

namespace quern::cli {
namespace {

constexpr int kHistoryLines = 1000;

const char* first_prompt(EditLine*) {
  return "> ";
}

const char* continued_prompt(EditLine*) {
  return ". ";
}

EditLine* open_editor() {
  // In a locale of single bytes, libedit would drop every character outside ASCII.
  std::setlocale(LC_CTYPE, "");
  if (MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
  // ncurses looks only where it was built, which a package has left.
  ::setenv("TERMINFO_DIRS", ":/etc/terminfo:/lib/terminfo:/usr/share/terminfo", /*replace=*/0);
  return el_init("quern", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor() : editor_(open_editor()), history_(history_init()) {
  HistEvent event;
  history(history_, &event, H_SETSIZE, kHistoryLines);
  history(history_, &event, H_SETUNIQUE, 1);
  el_set(editor_, EL_HIST, history, history_);
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_SIGNAL, 1);  // restores the terminal on Ctrl-Z, and follows its size
  el_set(editor_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor_, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor_, EL_BIND, "\t", "ed-insert", nullptr);
  el_source(editor_, nullptr);
}

LineEditor::~LineEditor() {
  el_end(editor_);
  history_end(history_);
}

std::optional<std::string> LineEditor::read() {
  InterruptTrap interrupts;
  std::string message;
  for (;;) {
    el_set(editor_, EL_PROMPT, message.empty() ? first_prompt : continued_prompt);
    int count = 0;
    const char* line = el_gets(editor_, &count);
    if (line == nullptr) {
      print_aside("\n");
      return interrupts.take() ? std::optional<std::string>("") : std::nullopt;
    }
    message += line;
    if (message.ends_with('\n')) message.pop_back();
    if (!message.ends_with('\\')) break;
    message.back() = '\n';
  }
  HistEvent event;
  if (!message.empty()) history(history_, &event, H_ENTER, message.c_str());
  return message;
}

}  // namespace quern::cli
