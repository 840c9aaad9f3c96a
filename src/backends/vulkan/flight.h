#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/gpu/step_input.h"
#include "backends/vulkan/commands.h"
#include "backends/vulkan/workspace.h"

namespace quern::vulkan {

/// The host's side of one step in flight. Each part gives commands that the caller must submit.
class Flight {
 public:
  Flight(Context& context, const Program& program, const Workspace& workspace);

  /// Starts the flight anew.
  Commands& send(int plan, const Batch& batch);
  Commands& send_mapped_rows(int plan, const Batch& batch, const Flight& previous, int threads);
  /// Ends it, also when the batch has no draws.
  Commands& draw(int plan, const Batch& batch);

  void wait() const { closing_.wait(); }
  /// Once it has been waited for.
  std::span<const int32_t> tokens() const;
  std::span<const Odds> odds() const;

 private:
  void mirror(Commands& commands, std::span<const uint8_t> bytes) const;
  void send_lists(const Batch& batch);

  Context& context_;
  const Program& program_;
  const Workspace& workspace_;
  Buffer step_;
  std::unique_ptr<Buffer> lists_;  // supplied rows, adjustments and masks; it grows to hold them
  Buffer tokens_;
  Buffer odds_;
  std::vector<StepInput> inputs_;  // in `step_`, for each plan
  size_t draws_ = 0;
  Commands opening_;
  Commands mapped_rows_;
  Commands closing_;
};

}  // namespace quern::vulkan
