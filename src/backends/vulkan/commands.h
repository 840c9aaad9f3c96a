#pragma once

#include <cstdint>
#include <span>

#include "backends/vulkan/api.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/dispatch.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/parameters.h"

namespace quern::vulkan {

/// A command buffer, for one thread at a time. A submission sees the results of all before it, from
/// any thread, and the host sees them after `wait`. Every pointer is a device address.
class Commands {
 public:
  explicit Commands(Context& context);
  ~Commands();
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;

  /// Follows the commands before it.
  void dispatch(const Dispatch& dispatch);
  /// These follow the dispatches before them, but not each other.
  void copy(const void* to, const void* from, int64_t bytes);
  void zero(const Buffer& buffer);
  /// Notes when the commands before it have ended.
  void stamp(VkQueryPool pool, uint32_t index);

  /// May be repeated, also while it runs. No more can be added until `reset`.
  void submit();
  /// Submits several at the cost of one.
  static void submit_all(std::span<Commands* const> list);
  void wait() const;
  /// Waits, and forgets what was recorded.
  void reset();

 private:
  enum class State : uint8_t { empty, recording, ended };
  enum class Work : uint8_t { none, transfer, compute };

  void begin();
  void start_transfer();
  void barrier(bool full) const;
  void end();

  Context& context_;
  Owned<VkCommandPool, &Api::DestroyCommandPool> pool_;
  VkCommandBuffer handle_ = nullptr;
  State state_ = State::empty;
  Work last_ = Work::none;
  VkPipeline bound_ = nullptr;
  uint64_t ticket_ = 0;
  Parameters parameters_;
};

/// Copies between the host and the device through a buffer of its own, as submissions.
class Transfer {
 public:
  Transfer(Context& context, const Device& device);

  void send(const void* device, const void* host, int64_t bytes);
  void fetch(void* host, const void* device, int64_t bytes);

 private:
  Buffer buffer_;
  Commands commands_;
};

}  // namespace quern::vulkan
