#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace quern {

/// Nothing need be wrong with the request, but the service does not take it.
class Refusal : public Error {
 public:
  enum class Reason : uint8_t {
    unknown_model,
    loading,
    model_failed,  // at load, or by a fault of the device; it will not come back
    queue_full,
    draining,
  };

  Refusal(Reason reason, const std::string& message)
      : Error(reason == Reason::unknown_model ? Fault::usage : Fault::io, message),
        reason_(reason) {}
  Reason reason() const { return reason_; }

 private:
  Reason reason_;
};

/// An error that one part of the request is to blame for.
class BadPart : public Error {
 public:
  enum class Part : uint8_t {
    model,  // it lacks the ability
    logit_bias,
    tools,
    response_format,
    size,
    dimensions,
    task,
  };

  BadPart(Part part, const Error& error) : Error(error), part_(part) {}
  Part part() const { return part_; }

 private:
  Part part_;
};

/// Runs `action`, and lays any error on `part`.
template <typename Action>
auto blaming(BadPart::Part part, const Action& action) try {
  return action();
} catch (const Error& error) {
  throw BadPart(part, error);
}

/// Says what a model cannot do, as in "embed".
[[noreturn]] inline void refuse_model(std::string_view name, std::string_view deed) {
  throw BadPart(BadPart::Part::model,
                {Fault::unsupported, fmt::format("{} does not {}", name, deed)});
}

/// A prompt that does not fit. An input to embed or a recording in a chat that is too long is a
/// plain Error with the same fault, and has the counts in its message.
class ContextOverflow : public Error {
 public:
  ContextOverflow(int64_t tokens, int context)
      : Error(Fault::context_overflow,
              fmt::format("the prompt has {} tokens but the context holds {}: shorten it", tokens,
                          context)),
        tokens_(tokens),
        context_(context) {}
  int64_t tokens() const { return tokens_; }
  int context() const { return context_; }

 private:
  int64_t tokens_;
  int context_;
};

}  // namespace quern
