// Showing a reply as it is generated, for one prompt or for each turn of a chat.
#pragma once

#include <optional>

#include "engine/reply.h"

namespace quern::cli {

/// Loads a model and answers prompts with it.
class Answerer {
 public:
  Answerer(Model& model, ReplyOptions options, bool json);

  /// Streams the answer to standard output and the reasoning to standard error, or prints one JSON
  /// object at the end. Ctrl-C ends the reply as cancelled.
  Reply answer(const Prompt& prompt);

 private:
  void report(const Reply& reply, std::optional<double> media_seconds) const;
  void print_json(const Reply& reply, std::optional<double> media_seconds) const;

  Model& model_;
  ReplyOptions options_;
  bool json_;
  double load_seconds_;
  Generator generator_;
};

}  // namespace quern::cli
