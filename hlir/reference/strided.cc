#include "hlir/reference/strided.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_join.h"
#include "hlir/cores.h"
#include "hlir/parallel.h"

namespace cinn_like::reference {
namespace {

constexpr double kOperationsPerThread = 1 << 18;

template <typename Convert>
void StoreAs(Tensor& tensor, int64_t position, absl::Span<const double> values, Convert convert) {
  char* out = tensor.data() + position * SizeOf(tensor.dtype());
  for (double value : values) {
    const auto element = convert(value);
    std::memcpy(out, &element, sizeof(element));
    out += sizeof(element);
  }
}

bool IsWholeStorage(const Strided& value) {
  int64_t stride = 1;
  for (auto axis = value.axes.rbegin(); axis != value.axes.rend(); ++axis) {
    if (axis->extent != 1 && axis->stride != stride) return false;
    stride *= axis->extent;
  }
  return value.offset == 0 && stride == value.storage.size();
}

}  // namespace

Strided Strided::RowMajor(Tensor tensor) {
  std::vector<Axis> axes(tensor.shape().size());
  int64_t stride = 1;
  for (size_t i = axes.size(); i-- > 0; stride *= axes[i].extent) {
    axes[i] = {tensor.shape()[i], stride};
  }
  return {std::move(tensor), std::move(axes)};
}

std::vector<int64_t> Strided::shape() const {
  std::vector<int64_t> extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

int64_t Strided::size() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

Cursor::Cursor(const Strided& value, int64_t start)
    : storage_(value.storage),
      data_(storage_.data()),
      dtype_(storage_.dtype()),
      offset_(value.offset) {
  for (auto axis = value.axes.rbegin(); axis != value.axes.rend(); ++axis) {
    if (axis->extent <= 1) continue;
    const Wheel wheel{axis->extent, axis->stride, start % axis->extent};
    start /= wheel.extent;
    offset_ += wheel.coordinate * wheel.stride;
    if (inner_.extent == 1) {
      inner_ = wheel;
    } else {
      outer_.push_back(wheel);
    }
  }
}

void Cursor::Read(absl::Span<double> values) {
  if (dtype_ != kF32) {
    for (double& value : values) value = Next<double>();
    return;
  }
  while (!values.empty()) {
    const int64_t run = std::min<int64_t>(values.size(), inner_.extent - inner_.coordinate);
    for (int64_t i = 0; i < run; ++i) values[i] = Load<float>(offset_ + i * inner_.stride);
    values.remove_prefix(run);
    offset_ += run * inner_.stride;
    inner_.coordinate += run;
    if (inner_.coordinate == inner_.extent) Carry();
  }
}

void Cursor::Read(absl::Span<int64_t> values) {
  for (int64_t& value : values) value = Next<int64_t>();
}

void Cursor::Carry() {
  offset_ -= inner_.extent * inner_.stride;
  inner_.coordinate = 0;
  for (Wheel& wheel : outer_) {
    offset_ += wheel.stride;
    if (++wheel.coordinate < wheel.extent) return;
    offset_ -= wheel.extent * wheel.stride;
    wheel.coordinate = 0;
  }
}

void Store(Tensor& tensor, int64_t position, absl::Span<const double> values) {
  if (tensor.dtype() == kF32) {
    StoreAs(tensor, position, values, [](double value) { return static_cast<float>(value); });
  } else if (IsNarrowFloat(tensor.dtype())) {
    StoreAs(tensor, position, values, tensor.dtype() == kF16 ? ToF16Bits : ToBF16Bits);
  } else {
    for (double value : values) tensor.Set(position++, Scalar::FromDouble(tensor.dtype(), value));
  }
}

void Store(Tensor& tensor, int64_t position, absl::Span<const int64_t> values) {
  for (int64_t value : values) tensor.Set(position++, Scalar::FromBits(tensor.dtype(), value));
}

absl::StatusOr<Tensor> Allocate(DType dtype, std::vector<int64_t> shape) {
  // The system may promise more than it has, and kill the process that takes it up.
  static const int64_t kMemory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  if (count * SizeOf(dtype) > kMemory) {
    return absl::ResourceExhaustedError(
        absl::StrCat(Name(dtype), "[", absl::StrJoin(shape, ", "), "] does not fit in memory"));
  }
  return Tensor(dtype, std::move(shape));
}

absl::StatusOr<Tensor> Materialize(const Strided& value, DType dtype) {
  if (dtype == value.dtype() && IsWholeStorage(value)) return value.storage.Reshaped(value.shape());
  ASSIGN_OR_RETURN(Tensor result, Allocate(dtype, value.shape()));
  if (dtype == value.dtype()) {
    CopyElements(value, Strided::RowMajor(result));
    return result;
  }
  const bool narrows = value.dtype() == kF32 && IsNarrowFloat(dtype) && IsWholeStorage(value);
  ForEachRange(result.size(), 1, [&](int64_t begin, int64_t end) {
    if (narrows) {
      NarrowFloats(value.storage.data() + begin * SizeOf(kF32), end - begin, dtype,
                   result.data() + begin * SizeOf(dtype));
      return;
    }
    Cursor cursor(value, begin);
    if (!IsFloat(value.dtype())) {
      for (int64_t i = begin; i < end; ++i) result.Set(i, cursor.Next<Scalar>());
      return;
    }
    std::array<double, kChunk> buffer;
    for (int64_t i = begin; i < end; i += kChunk) {
      const auto chunk = absl::MakeSpan(buffer).subspan(0, end - i);
      cursor.Read(chunk);
      Store(result, i, chunk);
    }
  });
  return result;
}

void ForEachRange(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count == 0) return;
  const double worth =
      static_cast<double>(count) * static_cast<double>(cost) / kOperationsPerThread;
  if (worth < 2) return body(0, count);
  const auto threads =
      static_cast<int>(std::min<double>(worth, std::min<int64_t>(count, UsableCores())));
  ParallelFor(threads, threads, [&](int64_t i, int /*worker*/) {
    body(count * i / threads, count * (i + 1) / threads);
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace cinn_like::reference
