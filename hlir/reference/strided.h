// How the evaluator holds a value and walks over it. Only this folder includes it.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/tensor.h"

namespace cinn_like::reference {

// The element at coordinates c is element offset + sum(c[i] * axes[i].stride) of `storage`. So
// broadcasts, transposes and slices take no memory.
struct Strided {
  struct Axis {
    int64_t extent;
    int64_t stride;
  };

  static Strided RowMajor(Tensor tensor);

  DType dtype() const { return storage.dtype(); }
  std::vector<int64_t> shape() const;
  int64_t size() const;

  Tensor storage;
  std::vector<Axis> axes;
  int64_t offset = 0;
};

// Reads a Strided, which must outlive it, in row-major order from position `start`. After the last
// element comes the first again.
class Cursor {
 public:
  Cursor(const Strided& value, int64_t start);

  // The next element's position in the storage.
  int64_t NextOffset() {
    const int64_t offset = offset_;
    offset_ += inner_.stride;
    if (++inner_.coordinate == inner_.extent) Carry();
    return offset;
  }

  // The next element: a double of a float, an int64_t of an integer or bool, or a Scalar of any.
  template <typename T>
  T Next() {
    const int64_t offset = NextOffset();
    if constexpr (std::is_same_v<T, double>) {
      if (dtype_ == kF32) return Load<float>(offset);
      if (dtype_ == kF64) return Load<double>(offset);
      if (IsFloat8(dtype_)) return storage_.Get(offset).ToDouble();
      return dtype_ == kF16 ? FromF16Bits(Load<uint16_t>(offset))
                            : FromBF16Bits(Load<uint16_t>(offset));
    } else if constexpr (std::is_same_v<T, int64_t>) {
      return storage_.Get(offset).ToInt();
    } else {
      return storage_.Get(offset);
    }
  }

  // The next elements, as by Next but faster.
  void Read(absl::Span<double> values);
  void Read(absl::Span<int64_t> values);

 private:
  struct Wheel {
    int64_t extent = 1;
    int64_t stride = 0;
    int64_t coordinate = 0;
  };

  template <typename T>
  T Load(int64_t offset) const {
    T value;
    std::memcpy(&value, data_ + offset * sizeof(T), sizeof(T));
    return value;
  }
  void Carry();

  const Tensor& storage_;
  const char* data_;
  DType dtype_;
  int64_t offset_;
  Wheel inner_;
  // From the inside out.
  std::vector<Wheel> outer_;
};

// How many elements are worth reading or storing together.
inline constexpr int64_t kChunk = 512;

// These round or wrap to the tensor's type.
void Store(Tensor& tensor, int64_t position, absl::Span<const double> values);
void Store(Tensor& tensor, int64_t position, absl::Span<const int64_t> values);
template <typename T>
  requires std::is_arithmetic_v<T>
void Store(Tensor& tensor, int64_t position, T value) {
  Store(tensor, position, absl::MakeConstSpan(&value, 1));
}

// A tensor of zeros, or an error if it is larger than the machine's memory.
absl::StatusOr<Tensor> Allocate(DType dtype, std::vector<int64_t> shape);

// Moves each element of `from` to the same coordinates of `to`, which has the same type and shape.
void CopyElements(const Strided& from, Strided to);

// `count` float32 elements as 16-bit floats, rounded as by Store.
void NarrowFloats(const char* from, int64_t count, DType dtype, char* to);

// The elements in row-major order, cast to `dtype`. Shares the storage where it can.
absl::StatusOr<Tensor> Materialize(const Strided& value, DType dtype);

// Calls body(begin, end) on ranges that cover [0, count), on several threads if the items, at about
// `cost` operations each, are worth it.
void ForEachRange(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace cinn_like::reference
