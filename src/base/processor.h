// Instructions that this machine's cores may have beyond their architecture's.
#pragma once

namespace quern {

/// AVX-512 VNNI, or Arm's dot products.
bool has_byte_dot_products();
/// AVX-512 BF16, or Arm's.
bool has_bf16_dot_products();

}  // namespace quern
