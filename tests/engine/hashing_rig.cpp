#include "engine/hashing_rig.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <map>

namespace quern::testing {
namespace {

using Hashes = std::vector<uint64_t>;

uint64_t hash_of(const Adjustment& adjustment) {
  if (adjustment.divisor == 1 && adjustment.shift == 0) return 0;
  return draw_key(std::bit_cast<uint32_t>(adjustment.divisor * 64 + adjustment.shift),
                  adjustment.token);
}

// Puts soft tokens in place of ids. In a block, each also stands for those after it.
void supply(std::span<uint64_t> inputs, const float* rows, bool block) {
  uint64_t ahead = 0;
  for (size_t row = inputs.size(); row-- > 0;) {
    inputs[row] = ahead = mix_bits(std::bit_cast<uint32_t>(rows[row]) + (block ? ahead : 0));
  }
}

// `seen` is the hash of what the row sees, and `adjusted` that of the draw's adjustments.
int32_t draw_token(const Draw& draw, uint64_t seen, uint64_t adjusted, const uint32_t* mask) {
  if (draw.given != kNoToken) return draw.given;
  const uint64_t hash = mix_bits(seen + adjusted + draw.key);
  if (draw.top_k == kFragileTopK && hash % 11 == 0) return kNoToken;
  auto token = static_cast<int32_t>(hash % kVocabulary);
  while (mask != nullptr && (mask[token / 32] >> token % 32 & 1) == 0) {
    token = (token + 1) % kVocabulary;
  }
  return token;
}

Odds odds_of(int32_t token, uint64_t seen, int alternatives) {
  Odds odds{.drawn = {token, -static_cast<float>(seen % 100'000)}};
  for (int place = 0; place < alternatives; ++place) odds.alternatives[place].token = place;
  return odds;
}

class HashingExecutor final : public ForwardingExecutor {
 public:
  HashingExecutor(const Program& program, const Shape& shape, Rig& rig)
      : ForwardingExecutor(nullptr),
        program_(program),
        depth_(shape.depth),
        blocks_(shape.blocks),
        rig_(rig) {
    for (const int pages : program.capacity.pages) pools_.emplace_back(pages * kPageSize);
  }

  int depth() const override { return depth_; }
  std::span<const Odds> odds() const override { return odds_; }

  void submit(int plan, const Batch& batch) override {
    EXPECT_LT(std::ssize(pending_), depth_);
    EXPECT_TRUE(program_.plans[plan].bucket.holds(batch));
    EXPECT_LE(std::ssize(batch.spans), program_.capacity.spans);
    EXPECT_LE(std::ssize(batch.adjustments), program_.capacity.adjustments);
    for (const PageTable& table : batch.page_tables) expect_own_writes(batch, table);
    rig_.steps_ahead += pending_.empty() ? 0 : 1;
    rig_.batches.push_back(batch);
    Hashes inputs(batch.tokens.begin(), batch.tokens.end());
    for (const Supplied& run : batch.supplied) {
      supply(std::span(inputs).subspan(run.first_row, run.count), std::get<const float*>(run.rows),
             blocks_ && run.block);
    }
    pending_.emplace_back(batch, std::move(inputs));
  }

  std::span<const int32_t> collect() override {
    auto [batch, inputs] = std::move(pending_.at(0));
    pending_.pop_front();
    for (size_t row = 0; row < inputs.size(); ++row) {
      if (batch.tokens[row] >= 0) continue;
      EXPECT_LT(-1 - batch.tokens[row], std::ssize(drawn_));
      inputs[row] = resolve_token(batch.tokens[row], drawn_.data());
    }
    // Last span first: no span may count on another of its step.
    for (size_t span = batch.spans.size(); span-- > 0;) store(batch, span, inputs);
    drawn_.clear();
    odds_.clear();
    EXPECT_EQ(batch.wanted.size(), batch.draws.size());
    for (const int row : batch.wanted) add_draw(batch, row, batch.draws.at(drawn_.size()));
    return drawn_;
  }

 private:
  void expect_own_writes(const Batch& batch, const PageTable& table) const {
    EXPECT_LE(std::ssize(table.pages), program_.capacity.page_entries);
    for (size_t index = 0; index < batch.spans.size(); ++index) {
      const Span& span = batch.spans[index];
      const int last = (span.position + span.count - 1) / kPageSize;
      for (int place = span.position / kPageSize; place <= last; ++place) {
        const int page = table.pages.at(table.origins.at(index) + place);
        EXPECT_EQ(std::ranges::count(table.pages, page), 1) << "a shared page is written";
      }
    }
  }

  uint64_t& slot(const Batch& batch, size_t group, size_t span, int position) {
    const PageTable& table = batch.page_tables[group];
    const int page = table.pages.at(table.origins[span] + position / kPageSize);
    return pools_[group].at(page * kPageSize + position % kPageSize);
  }

  int behind(size_t group) const { return program_.graph.cache_groups[group].behind; }

  // A key depends on its input and, unless the group is blind, on the key before it.
  void store(const Batch& batch, size_t index, const Hashes& inputs) {
    const Span& span = batch.spans[index];
    for (size_t group = 0; group < pools_.size(); ++group) {
      slot(batch, group, index, std::max(span.position - behind(group), 0));  // must be listed
      for (int row = 0; row < span.count; ++row) {
        const int position = span.position + row;
        const uint64_t before =
            position > 0 && behind(group) > 0 ? slot(batch, group, index, position - 1) : 0;
        slot(batch, group, index, position) =
            draw_key(inputs[span.first_row + row] + before, position);
      }
      const int end = span.position + span.count;
      for (int rest = end; rest % kPageSize != 0; ++rest) slot(batch, group, index, rest) = 0;
    }
  }

  void add_draw(const Batch& batch, int row, const Draw& draw) {
    const int span = batch.span_of(row);
    const int last = batch.spans[span].position + row - batch.spans[span].first_row;
    uint64_t seen = 0;
    for (size_t group = 0; group < pools_.size(); ++group) {
      for (int position = std::max(last - behind(group), 0); position <= last; ++position) {
        seen += slot(batch, group, span, position);
      }
    }
    uint64_t adjusted = 0;
    for (int index = 0; index < draw.adjustment_count; ++index) {
      adjusted += hash_of(batch.adjustments.at(draw.first_adjustment + index));
    }
    const bool masked = draw.first_mask_word >= 0;
    drawn_.push_back(
        draw_token(draw, seen, adjusted, masked ? &batch.masks.at(draw.first_mask_word) : nullptr));
    odds_.push_back(draw.alternatives < 0 ? Odds{}
                                          : odds_of(drawn_.back(), seen, draw.alternatives));
  }

  const Program& program_;
  int depth_;
  bool blocks_;
  Rig& rig_;
  std::vector<Hashes> pools_;
  std::deque<std::pair<Batch, Hashes>> pending_;
  std::vector<int32_t> drawn_;
  std::vector<Odds> odds_;
};

/// The same keys for one sequence, without pages.
class PlainCache {
 public:
  explicit PlainCache(const Graph& graph)
      : groups_(graph.cache_groups), sums_(groups_.size(), {0}) {}

  /// Gives the hash of what the new position sees.
  uint64_t append(uint64_t input) {
    uint64_t seen = 0;
    for (size_t group = 0; group < groups_.size(); ++group) {
      Hashes& sums = sums_[group];
      const int position = static_cast<int>(sums.size()) - 1;
      const int behind = groups_[group].behind;
      const uint64_t before = position > 0 && behind > 0 ? sums.back() - sums[position - 1] : 0;
      sums.push_back(sums.back() + draw_key(input + before, position));
      seen += sums.back() - sums[std::max(position - behind, 0)];
    }
    return seen;
  }

 private:
  std::vector<CacheGroup> groups_;
  std::vector<Hashes> sums_;  // of the first 0, 1, 2... keys
};

uint64_t adjustments_of(const Request& request, const std::vector<TokenId>& generated) {
  const Sampling& sampling = request.sampling;
  std::map<TokenId, Adjustment> changed;
  if (sampling.repetition_penalty != 1) {
    for (const TokenId token : request.prompt) changed[token].divisor = sampling.repetition_penalty;
  }
  for (const LogitBias& each : sampling.logit_bias) changed[each.token].shift += each.bias;
  if (sampling.has_penalties()) {
    std::map<TokenId, float> uses;
    for (const TokenId token : generated) ++uses[token];
    for (const auto [token, count] : uses) {
      changed[token].divisor = sampling.repetition_penalty;
      changed[token].shift -= sampling.presence_penalty + count * sampling.frequency_penalty;
    }
  }
  uint64_t hash = 0;
  for (const auto& [token, each] : changed) hash += hash_of({token, each.divisor, each.shift});
  return hash;
}

TokenId next_token(const Request& request, const std::vector<TokenId>& generated, uint64_t seen) {
  std::vector<uint32_t> mask(mask_words(kVocabulary), ~0U);
  if (request.constraint && !request.constraint->is_free()) request.constraint->fill_mask(mask);
  const int position = static_cast<int>(request.prompt.size() + generated.size());
  const Draw draw{.key = draw_key(request.sampling.seed, position),
                  .top_k = request.sampling.top_k};
  const TokenId token = draw_token(draw, seen, adjustments_of(request, generated), mask.data());
  if (request.constraint && token != kNoToken) request.constraint->accept(token);
  return token;
}

Model model_for(const Shape& shape, Rig& rig) {
  Network network = small_network(shape.windows);
  for (Op& op : network.graph.ops) {
    if (auto* attention = std::get_if<op::Attention>(&op)) attention->window.blocks = shape.blocks;
  }
  auto backend = disguised_backend(
      {.step_tokens = shape.step_tokens, .wrap = [shape, &rig](const Program& program, auto) {
         return std::make_unique<HashingExecutor>(program, shape, rig);
       }});
  Workload workload = shape.workload;
  if (shape.spare_pages) {
    constexpr int64_t kPageBytes = int64_t{2} * kPageSize * 64 * sizeof(float);
    workload.serving = true;
    workload.memory = appetite_of(network, *backend, workload).least +
                      *shape.spare_pages * kPageBytes * std::ssize(shape.windows);
  }
  return {std::move(network), std::move(backend), workload};
}

class EchoingConstraint final : public Constraint {
 public:
  explicit EchoingConstraint(int trigger) : trigger_(trigger) {}

  bool is_free() const override { return left_ == 0; }
  void fill_mask(std::span<uint32_t> mask) override {
    std::ranges::fill(mask, 0);
    for (int token = last_ % 3; token < kVocabulary; token += 3)
      mask[token / 32] |= 1U << token % 32;
  }
  void accept(TokenId token) override {
    EXPECT_TRUE(is_free() || token % 3 == last_ % 3) << "a forbidden token was drawn";
    if (left_ > 0) {
      --left_;
    } else if (token % trigger_ == 0) {
      left_ = 4;
    }
    last_ = token;
  }

 private:
  int trigger_;
  int left_ = 0;
  TokenId last_ = 0;
};

}  // namespace

Rig::Rig(const Shape& shape) : model(model_for(shape, *this)) {}

Outcome Rig::expected(const Request& request) const {
  Hashes inputs(request.prompt.begin(), request.prompt.end());
  for (const auto& [position, excerpt] : request.media) {
    supply(std::span(inputs).subspan(position, excerpt->tokens), excerpt->soft_tokens.data(),
           model.plan().whole_blocks && excerpt->is_picture());
  }
  Outcome outcome;
  PlainCache cache(model.program().graph);
  uint64_t seen = cache.append(inputs[0]);
  const auto hear = [&](TokenId token, bool of_prompt) {
    const Odds odds = odds_of(token, seen, request.logprobs.value_or(0));
    outcome.take({.token = token,
                  .of_prompt = of_prompt,
                  .odds = of_prompt || request.logprobs ? &odds : nullptr});
  };
  for (size_t position = 1; position < inputs.size(); ++position) {
    if (request.score_prompt) hear(request.prompt[position], true);
    seen = cache.append(inputs[position]);
  }
  while (!outcome.finish) {
    const TokenId token = next_token(request, outcome.tokens, seen);
    if (token == kNoToken || request.max_tokens == 0) {
      outcome.finish = token == kNoToken ? Finish::failed : Finish::length;
      break;
    }
    hear(token, false);
    seen = cache.append(token);
    const int generated = static_cast<int>(outcome.tokens.size());
    if (std::ssize(inputs) + generated >= model.context()) outcome.finish = Finish::context_full;
    if (generated == request.max_tokens) outcome.finish = Finish::length;
    if (std::ranges::count(request.stop_tokens, token) > 0) outcome.finish = Finish::stop;
  }
  return outcome;
}

int Rig::computed() const {
  int tokens = 0;
  for (const Batch& batch : batches) tokens += batch.rows(Rows::tokens);
  return tokens;
}

Request request_of(int length, int max_tokens, uint64_t seed) {
  return {.prompt = random_tokens(length, kVocabulary, seed), .max_tokens = max_tokens};
}

std::shared_ptr<Excerpt> excerpt_of(int tokens, int content, bool picture) {
  auto excerpt = std::make_shared<Excerpt>(Excerpt{.name = "excerpt", .tokens = tokens});
  if (!picture) excerpt->content = Samples();
  // They differ only at the end, which the pages before it must nevertheless reflect.
  excerpt->soft_tokens.assign(tokens, picture ? 1 : 2);
  excerpt->soft_tokens.back() = static_cast<float>(content + (picture ? 10 : 1000));
  return excerpt;
}

std::shared_ptr<Constraint> echoing_constraint(int trigger) {
  return std::make_shared<EchoingConstraint>(trigger);
}

}  // namespace quern::testing
