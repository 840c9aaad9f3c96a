// The products of tiled_attention.comp, by cooperative matrices. A team is a subgroup.
#define Left coopmat<bfloat16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<bfloat16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>
#define Rounded coopmat<bfloat16_t, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

#define DEPTH_LOOP [[unroll]]
#define team_any subgroupAny
#define team_barrier subgroupBarrier

// Which elements a thread holds is up to the driver, so it loads a matrix of their numbers.
#define Places Sums
shared float numbered[kM * kN];

void number_places() {
  for (uint i = thread_rank; i < kM * kN; i += kThreads) numbered[i] = i;
}
Places own_places() {
  Places places;
  coopMatLoad(places, numbered, 0, kN, gl_CooperativeMatrixLayoutRowMajor);
  return places;
}
uint place_of(Places places, int element) { return uint(places[element]); }

uint stage_row(uint key) { return key * kStagePitch; }

Sums filled(float value) { return Sums(value); }

Left load_queries(Address queries, uint row, uint column) {
  Left left;
  coopMatLoad(left, ConstUvec4s(queries).at, row * kChunks + column / 8, kChunks,
              gl_CooperativeMatrixLayoutRowMajor);
  return left;
}

Left load_weights(uint row, uint key) {
  Left left;
  coopMatLoad(left, weights, row * kWeightPitch + key / 8, kWeightPitch,
              gl_CooperativeMatrixLayoutRowMajor);
  return left;
}

void store_weights(uint row, uint key, Sums sums) {
  coopMatStore(Rounded(sums), weights, row * kWeightPitch + key / 8, kWeightPitch,
               gl_CooperativeMatrixLayoutRowMajor);
}

Right load_keys(uint stage, uint key, uint column) {
  Right right;
  coopMatLoad(right, stages, stage + stage_row(key) + column / 8, kStagePitch,
              gl_CooperativeMatrixLayoutColumnMajor);
  return right;
}

Right load_values(uint stage, uint key, uint column) {
  Right right;
  coopMatLoad(right, stages, stage + stage_row(key) + column / 8, kStagePitch,
              gl_CooperativeMatrixLayoutRowMajor);
  return right;
}

#define add_product coopMatMulAdd

Sums add_row_totals(Left left, Sums sums) {
  return coopMatMulAdd(left, Right(bfloat16_t(1.0)), sums);
}
