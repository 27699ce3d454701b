#include "hlir/tensor.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"

namespace cinn_like {

absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> shape) {
  if (shape.size() > kMaxRank)
    return BadInput("rank ", shape.size(), " is above the limit of ", kMaxRank);
  // Extents of 0 are left out, so that no stride of an empty tensor overflows either.
  int64_t count = 1;
  for (int64_t extent : shape) {
    if (extent < 0)
      return BadInput("shape [", absl::StrJoin(shape, ", "), "] has a negative extent");
    if (extent > kMaxElements / count) {
      return BadInput("shape [", absl::StrJoin(shape, ", "),
                      "] is above the limit of 2^40 elements");
    }
    count *= std::max<int64_t>(extent, 1);
  }
  return std::count(shape.begin(), shape.end(), 0) > 0 ? 0 : count;
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(CountElements(shape_).value()),
      bytes_(std::make_shared<std::vector<char>>(byte_size())) {}

absl::StatusOr<Tensor> Tensor::FromBytes(DType dtype, std::vector<int64_t> shape,
                                         absl::string_view bytes) {
  ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  if (bytes.size() != count * SizeOf(dtype)) {
    return BadInput(Name(dtype), "[", absl::StrJoin(shape, ", "), "] needs ", count * SizeOf(dtype),
                    " bytes of data, but has ", bytes.size());
  }
  Tensor tensor(dtype, std::move(shape));
  std::copy(bytes.begin(), bytes.end(), tensor.data());
  if (dtype == kBool) {
    for (char& byte : *tensor.bytes_) byte = byte != 0 ? 1 : 0;
  }
  return tensor;
}

Tensor Tensor::FromDoubles(DType dtype, std::vector<int64_t> shape,
                           absl::Span<const double> values) {
  Tensor tensor(dtype, std::move(shape));
  CHECK_EQ(tensor.size(), values.size());
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, Scalar::FromDouble(dtype, values[i]));
  return tensor;
}

Tensor Tensor::FromScalar(Scalar value) {
  Tensor tensor(value.type(), {});
  tensor.Set(0, value);
  return tensor;
}

Scalar Tensor::Get(int64_t position) const {
  uint64_t bits = 0;
  std::memcpy(&bits, data() + position * SizeOf(dtype_), SizeOf(dtype_));
  return Scalar::FromBits(dtype_, bits);
}

void Tensor::Set(int64_t position, Scalar value) {
  const uint64_t bits = value.CastTo(dtype_).bits();
  std::memcpy(data() + position * SizeOf(dtype_), &bits, SizeOf(dtype_));
}

std::vector<double> Tensor::ToDoubles() const {
  std::vector<double> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = Get(i).ToDouble();
  return values;
}

Tensor Tensor::Reshaped(std::vector<int64_t> shape) const {
  CHECK_EQ(CountElements(shape).value(), size_);
  Tensor reshaped = *this;
  reshaped.shape_ = std::move(shape);
  return reshaped;
}

Tensor Tensor::Reinterpreted(DType dtype) const {
  CHECK(SizeOf(dtype) == SizeOf(dtype_) && dtype != kBool);
  Tensor reinterpreted = *this;
  reinterpreted.dtype_ = dtype;
  return reinterpreted;
}

std::string Tensor::TypeString() const {
  return absl::StrCat(Name(dtype_), "[", absl::StrJoin(shape_, ", "), "]");
}

bool operator==(const Tensor& a, const Tensor& b) {
  return a.dtype_ == b.dtype_ && a.shape_ == b.shape_ &&
         (a.bytes_ == b.bytes_ || a.bytes() == b.bytes());
}

}  // namespace cinn_like
