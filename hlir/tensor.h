// Tensors in host memory: dense, row-major and little-endian.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/dtype.h"
#include "hlir/status.h"

namespace cinn_like {

inline constexpr int kMaxRank = 32;
// Leaves room to multiply any offset by an element size, or to pad it, in 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// The product of `shape`, or an error if it has a negative extent or passes the limits above.
absl::StatusOr<int64_t> CountElements(absl::Span<const int64_t> shape);

// Copies of a Tensor share their elements: fill one before you hand it on.
class Tensor {
 public:
  Tensor() : Tensor(kF32, {0}) {}
  // All zeros. `shape` must pass CountElements.
  Tensor(DType dtype, std::vector<int64_t> shape);
  // For untrusted data: checks the shape against the byte count, and makes each bool 0 or 1.
  static absl::StatusOr<Tensor> FromBytes(DType dtype, std::vector<int64_t> shape,
                                          absl::string_view bytes);
  static Tensor FromDoubles(DType dtype, std::vector<int64_t> shape,
                            absl::Span<const double> values);
  static Tensor FromScalar(Scalar value);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * SizeOf(dtype_); }
  const char* data() const { return bytes_->data(); }
  char* data() { return bytes_->data(); }
  absl::string_view bytes() const { return {data(), bytes_->size()}; }

  // Elements by their row-major position.
  Scalar Get(int64_t position) const;
  void Set(int64_t position, Scalar value);
  std::vector<double> ToDoubles() const;

  // Shares the elements. `shape` must hold as many.
  Tensor Reshaped(std::vector<int64_t> shape) const;
  // Shares the bits. `dtype` must have the same size, and is no bool.
  Tensor Reinterpreted(DType dtype) const;

  // Such as "float16[2, 3]".
  std::string TypeString() const;

  // Compares bits.
  friend bool operator==(const Tensor& a, const Tensor& b);
  template <typename H>
  friend H AbslHashValue(H state, const Tensor& tensor) {
    // A sample is enough to tell weights apart, and keeps hashing them cheap.
    return H::combine(std::move(state), tensor.dtype_, tensor.size_, tensor.bytes().substr(0, 256));
  }

 private:
  DType dtype_;
  std::vector<int64_t> shape_;
  int64_t size_;
  std::shared_ptr<std::vector<char>> bytes_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

inline absl::Status CheckComputedSize(int64_t size, int64_t least, int64_t most) {
  if (size >= least && size <= most) return absl::OkStatus();
  return BadInput("it computes the size ", size, ", which is not from ", least, " to ", most);
}

}  // namespace cinn_like
