#pragma once

#include "capi/boundary.h"
#include "engine/sampling.h"

namespace quern::capi {

/// As they are now. NULL has none.
SamplingChoices choices_of(const quern_sampler* sampler);

}  // namespace quern::capi
