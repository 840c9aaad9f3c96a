#version 460
// Unpacks rows of a table, with a thread for each piece.
#include "backends/vulkan/shaders/products.glsl"
#include "backends/vulkan/shaders/matrix.glsl"

PARAMETERS(EmbedParams);

// As graph/batch.h resolves a token.
uint id_of(int row) {
  const int entry = int_or(params.ids, token_of(params.rows, row) * params.id_stride, row);
  return max(int_or(entry < 0 ? params.previous_draws : 0, -1 - entry, entry), 0);
}

void main() {
  const Matrix table = params.table;
  const int row = int(group_id.x);
  const uint index = group_id.y * kThreads + thread_id;
  if (row >= row_count(params.rows) || index * kPieceColumns >= table.columns) return;
  const uint id = id_of(row);
  const Piece piece = load_piece(table, tile_of(table, 0, id), id % kTileRows, index);
  const Scales scales = scales_of(piece);
  [[unroll]] for (uint quad = 0; quad < kPieceQuads; ++quad) {
    const int column = int(index * kPieceColumns + quad * 4);
    store_quad(params.result, row * table.columns + column, table.columns - column,
               !kQuantized && table.columns % 8 != 0, weights_of(piece, scales, quad));
  }
}
