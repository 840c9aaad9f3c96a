#pragma once

#include <cstdint>
#include <string>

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
