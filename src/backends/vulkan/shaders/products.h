// The parameters of the shaders that read matrices.
#ifndef QUERN_SHADERS_PRODUCTS_H
#define QUERN_SHADERS_PRODUCTS_H

#include "backends/vulkan/shaders/shared.h"

QUERN_BEGIN_SHARED

const int kTileRows = 8;
const int kMostDestinations = 3;
const int kMostExperts = 256;
const int kMostActive = 16;

/// [experts, tiles] tiles, as matrix.h lays them out.
struct Matrix {
  Address data;
  int tiles;
  int columns;
  int tile_bytes;
  int scales_start;
  int steps_start;
};

struct EmbedParams {
  Matrix table;
  RowCount rows;
  Address ids;             // null: the table holds just the step's rows, in order
  Address previous_draws;  // for ids that are negative
  int id_stride;
  Operand result;
};

/// Takes the sums of the matrix's rows from `first` on.
struct Destination {
  Operand result;
  int width;
  int first;
  Bounds bounds;
};

/// How an Epilogue activates.
const int kUngated = 0;
const int kGatedByPairs = 1;  // the matrix's rows are gate and up in turn
const int kGatingOther = 2;   // they are all gates

/// What becomes of a product's sums.
struct Epilogue {
  Destination destinations[kMostDestinations];  // unused ones have no width
  Address bias;                                 // for each of the matrix's rows, or null
  Operand other;                                // up for the gates, or else a residual, or null
  int other_width;
  int other_column;
  Glu activation;
  Bounds up_bounds;
  Bounds activated_bounds;
};

struct Router {
  Address scores;
  Address scales;   // or null
  Address choices;  // [rows, active]
  int experts;
  int active_experts;
};

struct Choice {
  int expert;
  float weight;
  int place;  // among the rows that chose the expert
};

/// What a matvec multiplies.
const int kDense = 0;
const int kSpread = 1;   // each row by each expert that it chooses, giving a row for each
const int kCombine = 2;  // those rows by their experts, giving their weighted sum

/// factor * (left + norm(right)), which is stored as the matvec's input.
struct InputSum {
  Operand left;
  Operand right;
  Address gain;  // null: there is no norm
  float epsilon;
  float factor;
};

struct MatvecParams {
  Matrix matrix;
  RowCount rows;
  Operand source;
  Address gain;  // of the source's norm
  float epsilon;
  int chunk_columns;  // as many as fit in shared memory
  InputSum sum;
  Router router;
  Address combined_bias;
  Epilogue epilogue;
};

/// Rows that one workgroup multiplies by one expert.
struct RowBlock {
  int expert;
  int first;
  int count;
};

/// A filter's input, whose windows are the rows of a product.
struct Windows {
  int height;
  int width;
  int channels;
  int taps;
  int stride;
};

struct GemmParams {
  Matrix matrix;
  RowCount rows;
  Address source;  // bf16
  Address peaks;   // for f16 products: the largest magnitude in each row or pixel of the source
  Address blocks;  // null: all rows, in order
  int block_count;
  int band;           // blocks that run side by side, so that they share the weights in cache
  int split_columns;  // each run of so many has its own sums, in `rows.capacity` rows of the result
  Windows windows;
  Epilogue epilogue;
};

struct SumSplitsParams {
  RowCount rows;
  Address sums;  // [splits, rows, width]
  int splits;
  int width;
  Epilogue epilogue;
};

/// For `round_rows`, whose result is bf16, and `find_peaks`, whose result is a float for each row.
struct PrepareParams {
  RowCount rows;
  Operand source;
  Address result;
  int width;
};

struct RoutingParams {
  Router router;
  RowCount rows;
  Address counters;  // for each expert; zero before and after
  Address firsts;    // each expert's first sorted row
  Address blocks;
  int block_count;
  int block_rows;
};

/// Between a step's rows and their copies, which are sorted by expert.
struct SortedParams {
  Router router;
  RowCount rows;
  Address firsts;
  Operand unsorted;
  Operand sorted;
  Operand residual;
  int width;
};

QUERN_END_SHARED

#endif
