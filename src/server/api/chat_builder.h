// Every dialect's conversation is put together here, so that equal ones give equal prompts.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/service/requests.h"
#include "server/api/media.h"

namespace quern::api {

/// Whether `text` is a JSON object. The arguments of a call that was cut off are not.
bool is_json_object(std::string_view text);

/// Adds messages to a chat. All that is added to a message goes to the last one.
class ChatBuilder {
 public:
  static constexpr size_t kMostMedia = 128;

  /// `chat` must outlive the builder.
  ChatBuilder(Chat& chat, const Options& options) : chat_(chat), media_(options) {}

  void begin(std::string_view role, std::string_view name = {});
  void begin_result(std::string_view call_id);
  /// Goes on with the last message if that is the assistant's.
  void resume_assistant();

  /// A line break parts it from the text before it, unless white space or an attachment does.
  void add_text(std::string_view text);
  void add_reasoning(std::string_view text);
  void add_url(Medium medium, const Field& url, Detail detail = Detail::usual);
  void add_base64(Medium medium, const Field& data);
  void add_call(ToolCall call);
  /// Content that is absent, a string, or a list of the parts that `add_part` reads.
  void add_content(const Field& content, void (*add_part)(ChatBuilder&, const Field&));

 private:
  Message& last() { return chat_.conversation.messages.back(); }
  void check_room_for(const Field& media) const;
  void attach(ChatMedia media);

  Chat& chat_;
  MediaReader media_;
};

/// Drops the reasoning of all but the last `kept` turns, each of which starts with a user's
/// message.
void drop_old_reasoning(Conversation& conversation, int64_t kept);

/// Templates need an object, so the arguments of a call that was cut off become a string in one.
std::string as_arguments(std::string_view text);
/// The same for a field that holds such text, or an object.
std::string read_arguments(const Field& arguments);

/// The functions of a request, and the choice among them.
class ToolList {
 public:
  struct Function {
    std::string name;
    std::string description;
    std::string parameters;  // a JSON schema, or empty
    bool strict = false;

    /// Adds a line to the description, for what no chat format has a place of its own.
    void note(std::string_view text);
  };

  /// From the members of `tool`; dialects differ in the key of the schema.
  static Function read_function(const Field& tool, std::string_view schema_key);

  /// `tool` is at fault if the name is taken.
  void add(const Field& tool, Function function);
  /// Logs that a tool which only a hosted API could run is left out.
  void skip_hosted(const Field& tool, const Options& options);

  // The field is at fault if the list cannot meet the choice.
  /// "auto", "none" or "required".
  void choose_mode(const Field& mode);
  void choose(const Field& field, ToolChoice choice);
  void choose_one(const Field& field, const std::string& name);
  void keep_only(const Field& field, const std::set<std::string>& names);

  void declare_in(Conversation& conversation, bool parallel) const;

 private:
  void check_declared(const Field& field, const std::string& name) const;

  std::vector<Function> functions_;
  std::set<std::string> names_;
  ToolUse use_;
  int skipped_ = 0;
};

}  // namespace quern::api
