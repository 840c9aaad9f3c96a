#pragma once

#include <memory>
#include <string>

#include "capi/boundary.h"
#include "engine/service.h"

/// A service of one model, which requests therefore need not name.
struct quern_model : quern::capi::Counted {
  std::unique_ptr<quern::Service> service;
  quern::ModelStatus status;  // as it was once loaded
  std::string notes;
};
