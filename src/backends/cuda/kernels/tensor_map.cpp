#include "backends/cuda/kernels/tensor_map.h"

#include <array>

#include "backends/cuda/kernels/launch.h"
#include "base/error.h"

namespace quern::cuda {

CUtensorMap tensor_map(const TensorBox& box) {
  // Looked up at run time, so that the module links without the driver's library.
  static const auto kEncode = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                           cudaEnableDefault),
          "find the copy engine");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const std::array extents = {static_cast<cuuint64_t>(box.row_bytes / TensorBox::kWordBytes),
                              static_cast<cuuint64_t>(box.rows),
                              static_cast<cuuint64_t>(box.planes)};
  const std::array strides = {static_cast<cuuint64_t>(box.row_bytes),
                              static_cast<cuuint64_t>(box.row_bytes * box.rows)};
  const std::array box_extents = {static_cast<cuuint32_t>(box.box_bytes / TensorBox::kWordBytes),
                                  static_cast<cuuint32_t>(box.box_rows), cuuint32_t{1}};
  const std::array<cuuint32_t, 3> steps = {1, 1, 1};
  CUtensorMap map{};
  const CUresult status =
      kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT64, box.planes == 0 ? 2 : 3,
              const_cast<void*>(box.data), extents.data(), strides.data(), box_extents.data(),
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
              box.swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(Fault::device, "CUDA failed to describe {} rows of {} bytes: error {}", box.rows,
         box.row_bytes, static_cast<int>(status));
  }
  return map;
}

}  // namespace quern::cuda
