#include "backends/vulkan/sampler.h"

#include <algorithm>

#include "backends/vulkan/commands.h"
#include "backends/vulkan/shaders/sampler.h"

namespace quern::vulkan {

static_assert(kListedTokens == Odds::kMostAlternatives && kSearchBins == kSamplerThreads);

Sampler::Sampler(int rows, int vocabulary, Heap& zeroed, Heap& working)
    : vocabulary_(vocabulary),
      blocks_(ceil_div(vocabulary, kBlockTokens)),
      states_(zeroed.take<DrawState>(rows)),
      winners_(working.take<uint64_t>(int64_t{rows} * blocks_)),
      surveys_(working.take<LogitSurvey>(int64_t{rows} * blocks_)) {}

void Sampler::draw(Commands& commands, const Drawing& drawing, std::span<const Draw> draws) const {
  SamplerParams params{drawing.logits,    drawing.draws,  drawing.adjustments,
                       drawing.masks,     drawing.tokens, drawing.host_tokens,
                       drawing.host_odds, states_,        winners_,
                       surveys_,          vocabulary_,    blocks_};
  const auto run = [&](const char* shader, uint32_t stage, int blocks) {
    commands.dispatch({{shader, kSamplerThreads, {stage}}, {blocks, std::ssize(draws)}, params});
  };
  const auto search = [&](uint32_t stage) {
    for (params.pass = 0; params.pass < kSearchPasses; ++params.pass)
      run("sampler", stage, blocks_);
  };
  const auto any = [&](auto needs) { return std::ranges::any_of(draws, needs); };
  const auto any_noisy = [&](auto needs) {
    return any([&](const Draw& draw) { return draw.temperature != 0 && needs(draw); });
  };

  const bool has_odds = any([](const Draw& draw) { return draw.alternatives >= 0; });
  if (has_odds) run("odds", kSurvey, blocks_);
  if (any([](const Draw& draw) { return draw.adjustment_count > 0; }))
    run("sampler", kAdjust, blocks_);
  if (any([](const Draw& draw) { return draw.first_mask_word >= 0; }))
    run("sampler", kMask, blocks_);
  if (any_noisy([](const Draw& draw) { return draw.top_p < 1 || draw.min_p > 0; }))
    run("sampler", kFindLargest, blocks_);
  if (any_noisy([](const Draw& draw) { return draw.top_k > 0; })) search(kSearchTopK);
  if (any_noisy([](const Draw& draw) { return draw.top_p < 1; })) search(kSearchTopP);
  run("sampler", kDraw, blocks_);
  if (has_odds) run("odds", kReport, 1);
}

}  // namespace quern::vulkan
