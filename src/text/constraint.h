// Constrained decoding as the scheduler sees it: which tokens may come next.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/text_assets.h"

namespace quern {

/// Follows one sample's generated tokens. It always allows at least one, and allows a stop token
/// only where the reply is complete. One thread may use it at a time.
class Constraint {
 public:
  virtual ~Constraint() = default;

  /// Whether the next token may be any, so that the draw needs no mask. Costs next to nothing.
  virtual bool is_free() const = 0;
  /// Writes every word of `mask`: bit t % 32 of word t / 32 is set if token t may come next. Ids
  /// beyond the tokenizer's, which pad a model's vocabulary, may not.
  virtual void fill_mask(std::span<uint32_t> mask) = 0;
  /// Takes each generated token once, those drawn without a mask too. Fails on a forbidden one.
  virtual void accept(TokenId token) = 0;
};

/// What the replies to one prompt must look like. Threads can share it.
class Grammar {
 public:
  virtual ~Grammar() = default;
  /// A constraint for one sample, at the start of the reply. It may outlive the grammar.
  virtual std::unique_ptr<Constraint> start() const = 0;
};

}  // namespace quern
