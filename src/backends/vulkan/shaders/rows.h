// The parameters of the shaders that take no product with a matrix or a cache.
#ifndef QUERN_SHADERS_ROWS_H
#define QUERN_SHADERS_ROWS_H

#include "backends/vulkan/shaders/rope.h"

QUERN_BEGIN_SHARED

// What map.comp does.
const uint kMapRelu = 0;  // the first five are in the order of Function
const uint kMapSilu = 1;
const uint kMapSigmoid = 2;
const uint kMapTanh = 3;
const uint kMapGelu = 4;
const uint kMapScale = 5;  // and clamp
const uint kMapSoftCap = 6;
const uint kMapAffine = 7;
const uint kMapRotate = 8;
const uint kMapActivate = 9;
const uint kMapMultiply = 10;
const uint kMapAdd = 11;
const uint kMapModulateOnePlus = 12;
const uint kMapModulateTanh = 13;
const uint kMapNarrow = 14;
const uint kMapSupply = 15;
const uint kMapEnlarge = 16;
const uint kMapCentre = 17;  // the last pass of a group norm
const uint kMapCentreSilu = 18;

const int kMapThreadPieces = 2;

struct MapParams {
  Step step;
  RowCount rows;
  int width;
  Operand source;
  Operand second;  // a port's rows are f32 or bytes
  Operand result;
  int second_width;
  int second_column;
  int run;  // the columns of a gain or a head, or the pixels in a line of the source
  int port;
  Address gain;
  Address bias;
  float factor;
  float cap;
  Bounds bounds;
  Glu activation;
  RopeParams rope;
};

// The forms of NormParams.
const uint kNoNorm = 0;
const uint kRmsNorm = 1;
const uint kOnePlusNorm = 2;  // these two are modulated RMS norms
const uint kTanhNorm = 3;
const uint kLayerNorm = 4;

struct NormParams {
  Address gain;
  Address modulation;  // f32
  Address bias;        // only of a layer norm
  float epsilon;
  uint form;
};

/// sum = factor * (left + norm(right)), and next_result = next(sum). The bounds are of the last.
struct NormalizeParams {
  RowCount rows;
  int runs;  // in a row
  int run;
  Operand left;
  Operand right;
  NormParams norm;
  Operand sum;
  NormParams next;
  Operand next_result;
  float factor;
  Bounds bounds;
};

/// Each lane sums some pixels, and then each group's lanes are joined.
struct MomentParams {
  Operand source;
  int pixels;
  int channels;
  int group_size;
  int lanes;
  Address sums;  // [2, lanes, channels]: of the distances from a pivot, and of their squares
  Address gain;
  float epsilon;
  Address means;   // [channels]
  Address scales;  // [channels]: the gain over the deviation
};

const int kPoolColumns = 32;  // for a workgroup

struct PoolParams {
  Step step;
  RowCount rows;
  int width;
  Operand source;
  Operand result;
  int result_width;
  int result_column;
};

struct ConvolveAxis {
  int size;
  int taps;
  int stride;
  int before;
};

struct ConvolveParams {
  Step step;
  RowCount rows;
  ConvolveAxis lines;
  ConvolveAxis columns;
  Bool depthwise;
  int in_channels;
  int out_channels;
  Operand source;
  Address weights;
  Operand result;
};

QUERN_END_SHARED

#endif
