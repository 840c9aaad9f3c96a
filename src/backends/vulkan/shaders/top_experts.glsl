// Chooses a row's experts, by counting for each the others that beat it.
#ifndef QUERN_SHADERS_TOP_EXPERTS_GLSL
#define QUERN_SHADERS_TOP_EXPERTS_GLSL

shared int score_keys[kMostExperts];
shared int top_experts[kMostActive];
shared float top_scores[kMostActive];

// Integers are in a total order, so that even NaNs give every rank one expert.
int key_of(float score) {
  const int bits = floatBitsToInt(score);
  return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

// All threads must call it.
void rank_experts(Router router, uint row) {
  ConstFloats scores = ConstFloats(router.scores + row * router.experts * 4);
  for (uint expert = thread_id; expert < router.experts; expert += kThreads)
    score_keys[expert] = key_of(scores.at[expert]);
  barrier();
  for (int expert = int(thread_id); expert < router.experts; expert += int(kThreads)) {
    const int key = score_keys[expert];
    int rank = 0;
    for (int other = 0; other < router.experts; ++other)
      rank += int(other < expert ? score_keys[other] >= key : score_keys[other] > key);
    if (rank < router.active_experts) {
      top_experts[rank] = expert;
      top_scores[rank] = scores.at[expert];
    }
  }
  barrier();
}

Choice choice_of(Router router, uint rank) {
  float total = 0;
  for (int other = 0; other < router.active_experts; ++other)
    total += exp(top_scores[other] - top_scores[0]);
  const int expert = top_experts[rank];
  const float scale = float_or(router.scales, expert, 1);
  return Choice(expert, exp(top_scores[rank] - top_scores[0]) / total * scale, 0);
}

#endif
