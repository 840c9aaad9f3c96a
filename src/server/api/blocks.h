// What Responses and Messages share: a reply as a row of blocks, each closed before the next opens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/answer.h"

namespace quern::api {

struct Block {
  enum class Kind : uint8_t { reasoning, text, call };

  Kind kind;
  std::string text;  // or a call's arguments
  std::string name;  // of a call's function
  std::string id;    // random, and without the prefix that a dialect gives it
  bool cut_off = false;
};

class BlocksAnswer : public GenerationAnswer {
 protected:
  BlocksAnswer(const Call& call, const Field& body)
      : GenerationAnswer(call, body["stream"].flag_or(false), KeepAlive::event) {}

  // These three are for a stream, and `block` is the last.
  virtual void on_block_open(const Block& block) = 0;
  virtual void on_block_piece(const Block& block, std::string_view piece) = 0;
  virtual void on_block_close(const Block& block) = 0;

  void on_update(const GenerationUpdate& update) override;

  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t last_index() const { return std::ssize(blocks_) - 1; }

 private:
  void open_block(Block::Kind kind, const std::string& name = {});
  void add(Block::Kind kind, std::string_view piece);
  void close_block();

  std::vector<Block> blocks_;
  bool open_ = false;
};

}  // namespace quern::api
