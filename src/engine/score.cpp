#include "engine/score.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/paged_cache.h"
#include "engine/request.h"

namespace quern {
namespace {

double log_sum_exp(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

int end_of_step(const Model& model, const Placements& media, int first, int length) {
  const int rows = std::clamp(model.workload().scored_rows, 1, model.plan().step_tokens);
  const int end = std::min(first + rows, length);
  if (!model.plan().whole_blocks) return end;
  if (const int boundary = block_boundary(media, end); boundary > first) return boundary;
  return placement_at(media, first)->end();
}

}  // namespace

Score score(Model& model, std::span<const TokenId> tokens, const LogitsSink& sink,
            const Progress& progress, const Placements& media) {
  check_tokens(tokens, model.context(), model.vocabulary());
  if (model.plan().whole_blocks) check_blocks(media, model.plan().step_tokens);
  model.media_encoder().encode(media, progress);
  Executor& executor = model.load(progress);
  const Program& program = model.program();
  const size_t width = model.vocabulary();
  PagedCache cache(program);
  Lease lease = cache.lease(model.context());
  Batch batch;
  std::vector<float> logits;
  Score result;
  const int length = static_cast<int>(tokens.size());
  for (int done = 0; done < length;) {
    if (progress) progress("scoring", done, length);
    const int count = end_of_step(model, media, done, length) - done;
    batch.clear(cache.groups());
    cache.add_span(batch, lease, count);
    feed_prompt(batch, tokens, media, done, done + count);
    batch.wanted.resize(count);
    std::iota(batch.wanted.begin(), batch.wanted.end(), 0);

    const int plan = program.plan_for(batch);
    executor.submit(plan, batch);
    executor.collect();
    logits.resize(count * width);
    executor.read(plan, program.plans[plan].output, logits);

    for (int row = 0; row < count; ++row) {
      const auto row_logits = std::span(logits).subspan(row * width, width);
      const double normalizer = log_sum_exp(row_logits);
      if (!std::isfinite(normalizer)) throw logits_error(done + 1);
      ++done;
      if (done == length || placement_at(media, done) != nullptr) continue;
      result.log_likelihood += row_logits[tokens[done]] - normalizer;
      ++result.predicted;
    }
    if (sink) sink(logits);
  }
  if (progress) progress("scoring", length, length);
  return result;
}

}  // namespace quern
