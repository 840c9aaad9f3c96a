// The autoencoder between pictures and latents, from each kind of file.
#pragma once

#include <string_view>

#include "checkpoint/checkpoint.h"

namespace quern {

/// A tensor that tells the autoencoder from the other networks, whatever comes before its name.
constexpr std::string_view kVaeLandmark = "decoder.conv_in.weight";

/// `file` has bare tensors, and diffusers' config if there is one. Otherwise it is FLUX.1's.
Checkpoint present_vae(const Checkpoint& file);

}  // namespace quern
