#include "base/gpu_drivers.h"

#include <unistd.h>

namespace quern {

bool has_nvidia_driver() {
  return ::access("/dev/nvidiactl", F_OK) == 0;
}

bool has_render_driver() {
  return ::access("/dev/dri/renderD128", F_OK) == 0;
}

}  // namespace quern
