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

}  // namespace

Score score(Model& model, std::span<const TokenId> tokens, const LogitsSink& sink,
            const Progress& progress) {
  check_tokens(tokens, model.context(), model.vocabulary());
  Executor& executor = model.load(progress);
  const Program& program = model.program();
  const size_t width = model.vocabulary();
  PagedCache cache(program, model.context());
  Batch batch;
  std::vector<float> logits;
  Score result;
  for (size_t done = 0; done < tokens.size();) {
    if (progress) progress("scoring", static_cast<int64_t>(done), std::ssize(tokens));
    const size_t count = std::min<size_t>(model.plan().step_tokens, tokens.size() - done);
    cache.begin_step(batch);
    cache.add_span(batch, 0, static_cast<int>(count));
    batch.tokens.assign(&tokens[done], &tokens[done] + count);
    batch.wanted.resize(count);
    std::iota(batch.wanted.begin(), batch.wanted.end(), 0);

    const int plan = program.plan_for(batch);
    executor.submit(plan, batch);
    executor.collect();
    logits.resize(count * width);
    executor.read(plan, program.plans[plan].output, logits);

    for (size_t row = 0; row < count; ++row) {
      const auto row_logits = std::span(logits).subspan(row * width, width);
      const double normalizer = log_sum_exp(row_logits);
      if (!std::isfinite(normalizer)) fail_on_logits(done + 1);
      if (++done == tokens.size()) break;
      result.log_likelihood += row_logits[tokens[done]] - normalizer;
      ++result.predicted;
    }
    if (sink) sink(logits);
  }
  if (progress) progress("scoring", std::ssize(tokens), std::ssize(tokens));
  return result;
}

}  // namespace quern
