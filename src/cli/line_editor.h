#pragma once

#include <optional>
#include <string>

struct editline;
struct history;

namespace quern::cli {

/// Reads messages from the terminal, with editing and a history that is never stored.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  /// A line, or several when they end in a backslash. Empty after Ctrl-C; none after Ctrl-D.
  std::optional<std::string> read();

 private:
  editline* editor_;
  struct history* history_;
};

}  // namespace quern::cli
