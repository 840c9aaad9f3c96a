#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "engine/prompter.h"
#include "text/json_writer.h"

namespace quern::cli {

void execute(const TokenizeCommand& command) {
  const std::string text = read_exact_text(command.input, "tokenize needs a text, or --file");
  const Prompter prompter(locate_model(command.model, Need::vocabulary, download_bar()));
  const bool special = !command.no_special;
  print_line(to_json(
      prompter.tokenizer().encode(text, {.add_special = special, .parse_special = special})));
}

}  // namespace quern::cli
