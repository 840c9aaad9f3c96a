#pragma once

#include <vector>

#include "engine/service/requests.h"

namespace quern::hosting {

/// Reads the choices of `clips` as the segments of one recording, which end at these seconds. They
/// are written side by side, and heard in order.
TranscriptionJob transcription_of(const GenerationJob& clips, std::vector<double> ends);

}  // namespace quern::hosting
