#pragma once

#include "checkpoint/pipeline.h"

namespace quern {

/// Adds strength * alpha / rank * up * down to the matrices that the file names, as their rows are
/// read. Floats keep their type, and a quantized matrix becomes Q8_0. `transformer` has diffusers'
/// names and the stored order of rows. A key that matches none of it is an error.
void merge_lora(Checkpoint& transformer, const Lora& lora);

}  // namespace quern
