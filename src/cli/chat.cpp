#include "cli/chat.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/answer.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/line_editor.h"
#include "cli/media_inputs.h"

namespace quern::cli {
namespace {

// Reads "/image FILE" and its like. Terminals put quotes around a file that is dropped on them.
std::optional<MediaFile> file_to_attach(std::string_view line) {
  const std::string_view word = line.substr(0, line.find(' '));
  for (const auto& [name, medium] :
       {std::pair("/image", Medium::image), std::pair("/audio", Medium::audio),
        std::pair("/video", Medium::video)}) {
    if (word != name) continue;
    constexpr std::string_view kAround = " '\"";
    std::string path(line.substr(word.size()));
    path.erase(0, path.find_first_not_of(kAround));
    path.erase(path.find_last_not_of(kAround) + 1);
    return MediaFile{medium, path};
  }
  return {};
}

class Chat {
 public:
  Chat(Model& model, Prompter& prompter, const Conversation& opening, const RunCommand& command,
       const ReplyOptions& options)
      : model_(model),
        prompter_(prompter),
        opening_(opening),
        command_(command),
        answerer_(model, options, command.json),
        conversation_(opening) {}

  void take(const std::string& line) {
    if (line == "/clear") {
      conversation_ = opening_;
      media_.clear();
      sent_ = 0;
    } else if (const auto file = file_to_attach(line)) {
      attach(*file);
    } else if (line == "/send") {
      if (media_.size() > sent_) answer("");
    } else if (!line.empty()) {
      answer(line);
    }
  }

 private:
  void attach(const MediaFile& file) {
    if (file.path.empty()) return note("name a file after it, as in /image photo.jpg");
    try {
      media_.push_back(MediaInputs({file}).read(model_.network(), command_.model).front());
      print_aside("It goes with your next message, or alone with /send.\n");
    } catch (const Error& error) {
      note(error.what());
    }
  }

  void answer(const std::string& text) {
    conversation_.messages.push_back(user_message(text, std::span(media_).subspan(sent_)));
    try {
      const Reply reply = answerer_.answer(prompter_.chat(conversation_, media_));
      conversation_.messages.push_back({"assistant", reply.answer, reply.reasoning});
      sent_ = media_.size();
    } catch (const Error& error) {
      if (error.fault() != Fault::context_overflow) throw;
      conversation_.messages.pop_back();
      media_.resize(sent_);
      note(fmt::format("{}; /clear starts a new conversation", error.what()));
    }
  }

  const Model& model_;
  Prompter& prompter_;
  const Conversation& opening_;
  const RunCommand& command_;
  Answerer answerer_;
  Conversation conversation_;
  std::vector<MediaItem> media_;
  size_t sent_ = 0;  // the rest of `media_` waits for the next message
};

}  // namespace

void chat(Model& model, Prompter& prompter, const Conversation& opening, const RunCommand& command,
          const ReplyOptions& options) {
  Chat session(model, prompter, opening, command, options);
  print_aside(fmt::format("{} on {}, with a context of {} tokens.\n", command.model.name,
                          device_of(model.backend()), model.context()));
  print_aside("Ctrl-C stops an answer, Ctrl-D leaves, /clear starts over, \\ continues a line.\n");
  const Towers& towers = model.network().towers;
  if (towers.vision) print_aside("/image FILE shows it a picture, and /video FILE a video.\n");
  if (towers.audio) print_aside("/audio FILE plays it a recording.\n");
  const InterruptTrap between_turns;
  LineEditor editor;
  for (auto line = editor.read(); line && line != "/exit"; line = editor.read())
    session.take(*line);
}

}  // namespace quern::cli
