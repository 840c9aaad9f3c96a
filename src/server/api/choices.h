// What chat completions and text completions share: a list of choices, whole or in chunks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/api/answer.h"

namespace quern::api {

/// A token's text. One that is not whole characters is spelled as in "bytes:\xe2\x80".
std::string token_text(std::string_view bytes);
std::vector<int> byte_values(std::string_view bytes);
/// JSON has no infinity, so an impossible token gets OpenAI's -9999.
float finite_logprob(float logprob);

class ChoicesAnswer : public GenerationAnswer {
 protected:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole;  // the `object` of a reply
    std::string_view chunk;
  };

  ChoicesAnswer(const Call& call, const Field& body, const Names& names);

  /// Without its index and its reason to finish.
  virtual JsonObject whole_choice(int index, const Reply& reply) = 0;

  /// `finished` is the choice's reply in its last chunk, and otherwise null.
  void send_choice(int index, const JsonObject& fields, const Reply* finished = nullptr);

 private:
  void on_done(const Generation& generation) final;
  JsonObject envelope(std::string_view object) const;

  Names names_;
  bool streams_usage_;
  std::string id_;
  int64_t created_ = unix_time();
  JsonObject chunk_envelope_;
};

}  // namespace quern::api
