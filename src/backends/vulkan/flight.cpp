#include "backends/vulkan/flight.h"

#include <algorithm>
#include <cstring>

#include "backends/vulkan/matrix.h"

namespace quern::vulkan {
namespace {

template <typename T>
int64_t bytes_for_draws(const Program& program) {
  return program.most_rows(Rows::wanted) * int64_t{sizeof(T)};
}

// Calls `visit(device, host, bytes)` for each part of a batch that StepInput leaves out.
template <typename Visit>
void for_each_list(const Batch& batch, const Workspace& workspace, const Visit& visit) {
  for (const Supplied& run : batch.supplied) {
    const Port& port = workspace.ports[run.port];
    visit(port.rows + run.first_row * port.row_bytes,
          std::visit([](const void* rows) { return rows; }, run.rows), run.count * port.row_bytes);
  }
  const auto visit_list = [&]<typename T>(const T* device, const std::vector<T>& list) {
    if (!list.empty()) visit(device, list.data(), std::ssize(list) * int64_t{sizeof(T)});
  };
  visit_list(workspace.adjustments, batch.adjustments);
  visit_list(workspace.masks, batch.masks);
}

}  // namespace

Flight::Flight(Context& context, const Program& program, const Workspace& workspace)
    : context_(context),
      program_(program),
      workspace_(workspace),
      step_(context, step_capacity(program, kPackedRows), Buffer::Kind::download),
      tokens_(context, bytes_for_draws<int32_t>(program), Buffer::Kind::download),
      odds_(context, bytes_for_draws<Odds>(program), Buffer::Kind::download),
      opening_(context),
      mapped_rows_(context),
      closing_(context) {
  for (const Plan& plan : program.plans)
    inputs_.emplace_back(step_.host(), program, plan, kPackedRows);
}

Commands& Flight::send(int plan, const Batch& batch) {
  for (Commands* commands : {&opening_, &mapped_rows_, &closing_}) commands->reset();
  mirror(opening_, inputs_[plan].write(batch));
  send_lists(batch);
  return opening_;
}

Commands& Flight::send_mapped_rows(int plan, const Batch& batch, const Flight& previous,
                                   int threads) {
  if (std::ranges::any_of(batch.tokens, [](int32_t entry) { return entry < 0; })) previous.wait();
  mirror(mapped_rows_, inputs_[plan].write_mapped_rows(batch, previous.tokens().data(), threads));
  return mapped_rows_;
}

Commands& Flight::draw(int plan, const Batch& batch) {
  draws_ = batch.draws.size();
  if (draws_ == 0) return closing_;
  const Plan& ran = program_.plans[plan];
  const auto* draws = reinterpret_cast<const uint8_t*>(inputs_[plan].step().draws);
  const Drawing drawing{
      .logits = reinterpret_cast<float*>(workspace_.arena + ran.slots[ran.output].offset),
      .draws = reinterpret_cast<const Draw*>(workspace_.step + (draws - step_.host())),
      .adjustments = workspace_.adjustments,
      .masks = workspace_.masks,
      .tokens = workspace_.drawn_tokens,
      .host_tokens = reinterpret_cast<int32_t*>(tokens_.address()),
      .host_odds = reinterpret_cast<Odds*>(odds_.address())};
  workspace_.sampler.draw(closing_, drawing, batch.draws);
  return closing_;
}

std::span<const int32_t> Flight::tokens() const {
  return {reinterpret_cast<const int32_t*>(tokens_.host()), draws_};
}

std::span<const Odds> Flight::odds() const {
  return {reinterpret_cast<const Odds*>(odds_.host()), draws_};
}

void Flight::mirror(Commands& commands, std::span<const uint8_t> bytes) const {
  const int64_t offset = bytes.data() - step_.host();
  commands.copy(workspace_.step + offset, step_.address() + offset, std::ssize(bytes));
}

void Flight::send_lists(const Batch& batch) {
  int64_t total = 0;
  for_each_list(batch, workspace_,
                [&](const void*, const void*, int64_t bytes) { total += bytes; });
  if (total == 0) return;
  if (!lists_ || lists_->bytes() < total) {
    lists_.reset();
    lists_ = std::make_unique<Buffer>(context_, total + total / 4, Buffer::Kind::upload);
  }
  int64_t offset = 0;
  for_each_list(batch, workspace_, [&](const void* device, const void* host, int64_t bytes) {
    std::memcpy(lists_->host() + offset, host, bytes);
    opening_.copy(device, lists_->address() + offset, bytes);
    offset += bytes;
  });
}

}  // namespace quern::vulkan
