// Instructions that this machine's cores may have beyond their architecture's.
#pragma once

namespace quern {

struct ArmExtensions {
  bool dot_products = false;  // of bytes
  bool bf16 = false;
};

/// None on other architectures.
ArmExtensions arm_extensions();

}  // namespace quern
