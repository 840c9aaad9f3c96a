#include "server/api/blocks.h"

#include <utility>

namespace quern::api {

void BlocksAnswer::on_update(const GenerationUpdate& update) {
  add(Block::Kind::reasoning, update.delta.reasoning);
  add(Block::Kind::text, content_of(update.delta));
  for (const ToolCallDelta& call : update.delta.tool_calls) {
    if (!call.name.empty()) open_block(Block::Kind::call, call.name);
    add(Block::Kind::call, call.arguments);
  }
  if (!update.reply || !open_) return;
  blocks_.back().cut_off = update.reply->finish != Finish::stop;
  close_block();
}

void BlocksAnswer::open_block(Block::Kind kind, const std::string& name) {
  close_block();
  blocks_.push_back({.kind = kind, .name = name, .id = new_id("")});
  open_ = true;
  if (streamed()) on_block_open(blocks_.back());
}

void BlocksAnswer::add(Block::Kind kind, std::string_view piece) {
  if (piece.empty()) return;
  if (!open_ || blocks_.back().kind != kind) open_block(kind);
  blocks_.back().text += piece;
  if (streamed()) on_block_piece(blocks_.back(), piece);
}

void BlocksAnswer::close_block() {
  if (std::exchange(open_, false) && streamed()) on_block_close(blocks_.back());
}

}  // namespace quern::api
