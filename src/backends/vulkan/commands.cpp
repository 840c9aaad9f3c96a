#include "backends/vulkan/commands.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/vulkan/context.h"

namespace quern::vulkan {

Commands::Commands(Context& context)
    : context_(context), pool_(context.device()), parameters_(context) {
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = context.adapter().queue_family()};
  check(vk().CreateCommandPool(context.device(), &pool, nullptr, pool_.out()), "record work");
  const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = pool_.get(),
                                        .commandBufferCount = 1};
  check(vk().AllocateCommandBuffers(context.device(), &one, &handle_), "record work");
}

Commands::~Commands() {
  if (ticket_ > 0) context_.wait(ticket_);
}

void Commands::dispatch(const Dispatch& dispatch) {
  begin();
  if (last_ != Work::none) barrier(last_ == Work::transfer);
  last_ = Work::compute;

  VkPipeline pipeline = context_.pipelines().get(dispatch.kernel);
  if (std::exchange(bound_, pipeline) != pipeline)
    vk().CmdBindPipeline(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  VkPipelineLayout layout = context_.pipelines().layout();
  const Parameters::Place place = parameters_.keep(dispatch.params);
  vk().CmdBindDescriptorSets(handle_, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &place.set, 1,
                             &place.offset);
  const uint32_t* most = context_.adapter().properties().limits.maxComputeWorkGroupCount;
  const Grid& grid = dispatch.grid;
  for (int64_t z = 0; z < grid.z; z += most[2]) {
    for (int64_t y = 0; y < grid.y; y += most[1]) {
      for (int64_t x = 0; x < grid.x; x += most[0]) {
        const Launch launch{
            {static_cast<uint32_t>(x), static_cast<uint32_t>(y), static_cast<uint32_t>(z)},
            place.address};
        vk().CmdPushConstants(handle_, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof launch,
                              &launch);
        vk().CmdDispatch(handle_, std::min<int64_t>(grid.x - x, most[0]),
                         std::min<int64_t>(grid.y - y, most[1]),
                         std::min<int64_t>(grid.z - z, most[2]));
      }
    }
  }
}

void Commands::copy(const void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  start_transfer();
  const Context::Place target = context_.place_of(to);
  const Context::Place source = context_.place_of(from);
  const VkBufferCopy region{source.offset, target.offset, static_cast<VkDeviceSize>(bytes)};
  vk().CmdCopyBuffer(handle_, source.buffer, target.buffer, 1, &region);
}

void Commands::zero(const Buffer& buffer) {
  start_transfer();
  vk().CmdFillBuffer(handle_, context_.place_of(buffer.address()).buffer, 0, VK_WHOLE_SIZE, 0);
}

void Commands::stamp(VkQueryPool pool, uint32_t index) {
  begin();
  vk().CmdWriteTimestamp(handle_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, index);
}

void Commands::submit() {
  Commands* self = this;
  submit_all({&self, 1});
}

void Commands::submit_all(std::span<Commands* const> list) {
  if (list.empty()) return;
  std::vector<VkCommandBuffer> handles;
  for (Commands* each : list) {
    if (each->state_ == State::recording) each->end();
    if (each->state_ == State::ended) handles.push_back(each->handle_);
  }
  const uint64_t ticket = list.front()->context_.submit(handles);
  for (Commands* each : list) each->ticket_ = ticket;
}

void Commands::wait() const {
  if (ticket_ > 0) check(context_.wait(ticket_), "finish its work");
}

void Commands::reset() {
  wait();
  if (state_ != State::empty)
    check(vk().ResetCommandPool(context_.device(), pool_.get(), 0), "record work");
  state_ = State::empty;
  last_ = Work::none;
  bound_ = nullptr;
  ticket_ = 0;
  parameters_.forget();
}

void Commands::begin() {
  if (state_ != State::empty) return;
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  check(vk().BeginCommandBuffer(handle_, &info), "record work");
  state_ = State::recording;
}

void Commands::start_transfer() {
  begin();
  if (last_ == Work::compute) barrier(true);
  last_ = Work::transfer;
}

// One that is not full is only from dispatches to dispatches.
void Commands::barrier(bool full) const {
  VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                         .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                         .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  VkPipelineStageFlags before = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
  VkPipelineStageFlags after = before;
  if (full) {
    before |= VK_PIPELINE_STAGE_TRANSFER_BIT;
    after = before | VK_PIPELINE_STAGE_HOST_BIT;
    memory.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
    memory.dstAccessMask |=
        VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_HOST_READ_BIT;
  }
  vk().CmdPipelineBarrier(handle_, before, after, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void Commands::end() {
  barrier(true);
  check(vk().EndCommandBuffer(handle_), "record work");
  state_ = State::ended;
}

Transfer::Transfer(Context& context, const Device& device)
    : buffer_(context, std::min<int64_t>(4 << 20, device.largest_allocation),
              Buffer::Kind::download),
      commands_(context) {}

void Transfer::send(const void* device, const void* host, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += buffer_.bytes()) {
    const int64_t count = std::min(bytes - done, buffer_.bytes());
    commands_.reset();
    std::memcpy(buffer_.host(), static_cast<const uint8_t*>(host) + done, count);
    commands_.copy(static_cast<const uint8_t*>(device) + done, buffer_.address(), count);
    commands_.submit();
  }
}

void Transfer::fetch(void* host, const void* device, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += buffer_.bytes()) {
    const int64_t count = std::min(bytes - done, buffer_.bytes());
    commands_.reset();
    commands_.copy(buffer_.address(), static_cast<const uint8_t*>(device) + done, count);
    commands_.submit();
    commands_.wait();
    std::memcpy(static_cast<uint8_t*>(host) + done, buffer_.host(), count);
  }
}

}  // namespace quern::vulkan
