// Whether the kernel lets this process reach a GPU, whatever libraries are installed.
#pragma once

namespace quern {

bool has_nvidia_driver();
/// Of any vendor, through /dev/dri.
bool has_render_driver();

}  // namespace quern
