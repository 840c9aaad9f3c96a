#include "backends/cpu/experts.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quern::cpu {

ExpertMixer::ExpertMixer(const Setup& setup, Projector& projector, ThreadPool& pool)
    : setup_(setup), projector_(projector), pool_(pool), results_(bytes(setup)) {
  const int64_t visits = setup.largest<op::Experts>(
      [&](const op::Experts& op) { return setup.most_rows(op.input) * op.active; });
  choices_.reserve(visits);
  token_of_visit_.reserve(visits);
  groups_.reserve(setup.largest<op::Experts>(
      [&](const op::Experts& op) { return setup.graph().values[op.scores].width; }));
}

int64_t ExpertMixer::bytes(const Setup& setup) {
  return setup.largest<op::Experts>([&](const op::Experts& op) {
    const Weight& down = setup.graph().weights[op.down.weight];
    return setup.most_rows(op.input) * op.active * std::max(down.rows, down.columns) *
           int64_t{sizeof(float)};
  });
}

void ExpertMixer::run(const op::Experts& op, const Values& values) {
  const int experts = setup_.graph().values[op.scores].width;
  const int64_t width = setup_.graph().values[op.output].width;
  const auto choices_of = [&](int token) {
    return std::span(choices_).subspan(token * op.active, op.active);
  };
  choices_.resize(values.tokens * op.active);
  pool_.run(values.tokens, [&](int token, int) {
    choose(std::span(values.scores + token * experts, experts), choices_of(token));
  });
  sort_by_expert(experts, op.active);

  // The projector has copied its input by the time it writes, so `results` can be both.
  auto* results = results_.data<float>();
  const Projector::Output hidden{
      .projection = op.gate, .rows = results, .up = op.up, .activation = op.activation};
  projector_.run(groups_, {values.input, token_of_visit_.data(), op.norm}, {&hidden, 1});
  const Projector::Output down{.projection = op.down, .rows = results};
  projector_.run(groups_, {results}, {&down, 1});

  pool_.run(values.tokens, [&](int token, int) {
    float* out = values.output + token * width;
    const float* base = values.residual == nullptr ? nullptr : values.residual + token * width;
    for (const Choice& choice : choices_of(token)) {
      const float scale = values.scales == nullptr ? 1 : values.scales[choice.expert];
      setup_.kernels.add_scaled(std::exchange(base, out), choice.weight * scale,
                                results + choice.visit * width, static_cast<int>(width), out);
    }
  });
}

// An insertion sort that keeps only the best, the earlier of equals first.
void ExpertMixer::choose(std::span<const float> scores, std::span<Choice> best) {
  for (size_t expert = 0; expert < scores.size(); ++expert) {
    size_t rank = std::min(expert, best.size());
    for (; rank > 0 && scores[expert] > best[rank - 1].weight; --rank) {
      if (rank < best.size()) best[rank] = best[rank - 1];
    }
    if (rank < best.size()) best[rank] = {static_cast<int>(expert), scores[expert]};
  }
  const float largest = best[0].weight;
  float total = 0;
  for (Choice& choice : best) total += choice.weight = std::exp(choice.weight - largest);
  for (Choice& choice : best) choice.weight /= total;
}

void ExpertMixer::sort_by_expert(int experts, int active) {
  groups_.assign(experts, {});
  for (const Choice& choice : choices_) ++groups_[choice.expert].count;
  for (int expert = 0, first = 0; expert < experts; ++expert) {
    first += std::exchange(groups_[expert], {expert, first, 0}).count;
  }
  token_of_visit_.resize(choices_.size());
  for (int index = 0; index < std::ssize(choices_); ++index) {
    Projector::Group& group = groups_[choices_[index].expert];
    choices_[index].visit = group.first + group.count++;
    token_of_visit_[choices_[index].visit] = index / active;
  }
}

}  // namespace quern::cpu
