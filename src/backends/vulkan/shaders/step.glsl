// Where a token lies in its sequence. `params` must have a Step.
#ifndef QUERN_SHADERS_STEP_GLSL
#define QUERN_SHADERS_STEP_GLSL

int span_index(int token) { return ConstInts(params.step.span_of_row).at[token]; }
Span span_at(int index) { return ConstSpans(params.step.spans).at[index]; }
int position_in(Span span, int token) { return span.position + token - span.first_row; }
int position_of(int token) { return position_in(span_at(span_index(token)), token); }

#endif
