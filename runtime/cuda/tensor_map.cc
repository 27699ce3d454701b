#include "runtime/cuda/tensor_map.h"

#include <algorithm>
#include <array>

namespace cinn_like::cuda {
namespace {

constexpr size_t kMostAxes = 5;

// A copy only moves bits, so the size is all that matters.
absl::StatusOr<CUtensorMapDataType> TypeOfSize(int bytes) {
  switch (bytes) {
    case 1:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2:
      return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4:
      return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case 8:
      return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    default:
      return BadInput("a tensor map has no elements of ", bytes, " bytes");
  }
}

absl::StatusOr<CUtensorMapSwizzle> SwizzleOf(int bytes) {
  switch (bytes) {
    case 0:
      return CU_TENSOR_MAP_SWIZZLE_NONE;
    case 32:
      return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64:
      return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128:
      return CU_TENSOR_MAP_SWIZZLE_128B;
    default:
      return BadInput("a tensor map has no swizzle of ", bytes, " bytes");
  }
}

}  // namespace

absl::Status EncodeTensorMap(const Api& api, const TensorMap& map, DeviceAddress base,
                             CUtensorMap* encoded) {
  const size_t rank = map.extents.size();
  if (rank > kMostAxes || map.stride_bytes.size() + 1 != rank || map.box.size() != rank) {
    return BadInput("a tensor map's extents, strides and box differ in rank, or have over 5 axes");
  }
  *encoded = {};
  if (std::ranges::count(map.extents, 0) > 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const CUtensorMapDataType type, TypeOfSize(map.element_bytes));
  ASSIGN_OR_RETURN(const CUtensorMapSwizzle swizzle, SwizzleOf(map.swizzle_bytes));
  std::array<cuuint64_t, kMostAxes> extents = {}, strides = {};
  std::array<cuuint32_t, kMostAxes> box = {};
  constexpr std::array<cuuint32_t, kMostAxes> kEveryElement = {1, 1, 1, 1, 1};
  std::ranges::copy(map.extents, extents.begin());
  std::ranges::copy(map.stride_bytes, strides.begin());
  std::ranges::copy(map.box, box.begin());
  void* const first = reinterpret_cast<void*>(base + map.offset_bytes);
  return api.Check(api.TensorMapEncodeTiled(
                       encoded, type, rank, first, extents.data(), strides.data(), box.data(),
                       kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                   "encoding a tensor map");
}

}  // namespace cinn_like::cuda
