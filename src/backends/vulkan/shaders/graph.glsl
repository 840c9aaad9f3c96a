// The structs of graph/ and backends/gpu/step.h that shaders read, laid out as they are there.

const int kPageSize = 64;
const int kAxes = 3;

struct Bounds {
  float low;
  float high;
};

struct Glu {
  float sharpness;
  float limit;
  float up_offset;
  float cubic;
};

struct Span {
  int first_row;
  int count;
  int position;
};

struct Step {
  Address counts;  // tokens, wanted, spans
  Address tokens;
  Address span_of_row;
  Address spans;
  Address wanted;
  Address draws;
  Address pool_starts;
  Address coordinates;
  Address supplied_ports;
  Address block_ends;
  Address origins;
  Address pages;
  int span_capacity;
};
