// The primitives that compute. Floats work as double and everything else as int64_t.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "hlir/reference/primitives.h"

namespace cinn_like::reference {
namespace {

template <typename T>
T Apply(const ScalarOpInfo& info, DType type, T a, T b, T c = 0) {
  if constexpr (std::is_same_v<T, double>) {
    return info.real(a, b, c);
  } else {
    return info.integer(a, b, c, type);
  }
}

template <typename T>
void MapRange(const ScalarOpInfo& info, std::vector<Cursor>& cursors, DType type, Tensor& result,
              int64_t begin, int64_t end) {
  const bool select = info.op == ScalarOp::kSelect;
  std::array<std::array<T, kChunk>, 3> x{};
  for (int64_t first = begin; first < end; first += kChunk) {
    const int64_t count = std::min(kChunk, end - first);
    for (int k = select ? 1 : 0; k < info.arity; ++k)
      cursors[k].Read({x[k].data(), static_cast<size_t>(count)});
    const absl::Span<T> y(x[0].data(), count);
    for (int64_t i = 0; i < count; ++i) {
      y[i] = select ? x[cursors[0].Next<int64_t>() != 0 ? 1 : 2][i]
                    : Apply(info, type, x[0][i], x[1][i], x[2][i]);
    }
    // A 16-bit float is computed in float32, and then rounded again.
    if (IsNarrowFloat(result.dtype())) {
      for (T& value : y) value = static_cast<T>(static_cast<float>(value));
    }
    Store(result, first, y);
  }
}

// Floats that only move do so as integers, since a double would quieten a signalling NaN.
DType MovedAs(DType real) {
  return std::array{kU8, kU16, kU32, kU64}[std::countr_zero<unsigned>(SizeOf(real))];
}

Strided ReadAs(DType dtype, Strided value) {
  value.storage = value.storage.Reinterpreted(dtype);
  return value;
}

bool AreFloatsOf(DType dtype, const Strided& a, const Strided& b) {
  return IsFloat(dtype) && a.dtype() == dtype && b.dtype() == dtype;
}

absl::StatusOr<Tensor> MapEveryElement(ScalarOp op, const std::vector<Strided>& operands,
                                       DType dtype) {
  if (op == ScalarOp::kCast || op == ScalarOp::kCopy) return Materialize(operands[0], dtype);
  if (op == ScalarOp::kBitCast) return Materialize(ReadAs(dtype, operands[0]), dtype);
  if (op == ScalarOp::kSelect && AreFloatsOf(dtype, operands[1], operands[2])) {
    const DType bits = MovedAs(dtype);
    const std::vector moved = {operands[0], ReadAs(bits, operands[1]), ReadAs(bits, operands[2])};
    ASSIGN_OR_RETURN(const Tensor chosen, MapEveryElement(op, moved, bits));
    return chosen.Reinterpreted(dtype);
  }
  ASSIGN_OR_RETURN(Tensor result, Allocate(dtype, operands[0].shape()));
  const DType type = operands.back().dtype();
  ForEachRange(result.size(), 1, [&](int64_t begin, int64_t end) {
    std::vector<Cursor> cursors;
    for (const Strided& operand : operands) cursors.emplace_back(operand, begin);
    (IsFloat(type) ? MapRange<double> : MapRange<int64_t>)(Info(op), cursors, type, result, begin,
                                                           end);
  });
  return result;
}

// Neumaier's compensated sum. In a plain one, the errors of many equal terms all point one way, and
// a float64 result would be less accurate than the kernels that it checks.
double SumOf(int64_t length, auto next) {
  double total = -0.0, lost = 0;
  for (int64_t i = 0; i < length; ++i) {
    const double term = next(), sum = total + term;
    lost += std::abs(total) >= std::abs(term) ? (total - sum) + term : (term - sum) + total;
    total = sum;
  }
  return std::isfinite(total) && lost != 0 ? total + lost : total;
}

// Folds the next `length` elements with a scalar op. The first of them starts the fold, so that a
// sum of negative zeros is one too.
template <typename T>
T Fold(ScalarOp op, DType type, Cursor& row, int64_t length) {
  if constexpr (std::is_same_v<T, double>) {
    if (op == ScalarOp::kAdd && type == kF64) return SumOf(length, [&] { return row.Next<T>(); });
  }
  const ScalarOpInfo& info = Info(op);
  T total = row.Next<T>();
  for (int64_t i = 1; i < length; ++i) total = Apply(info, type, total, row.Next<T>());
  return total;
}

template <typename T>
int64_t FirstExtreme(bool greatest, DType type, Cursor& row, int64_t length) {
  const ScalarOpInfo& less = Info(ScalarOp::kLess);
  T best = row.Next<T>();
  int64_t position = 0;
  for (int64_t i = 1; i < length; ++i) {
    const T x = row.Next<T>();
    const bool better = (greatest ? Apply(less, type, best, x) : Apply(less, type, x, best)) != 0;
    if (better || (std::isnan(x) && !std::isnan(best))) {
      best = x;
      position = i;
    }
  }
  return position;
}

// Both statistics take two passes, by their definitions; `again` follows `row` over each row.
double Statistic(const op::Reduce& reduce, Cursor& row, Cursor& again, int64_t length) {
  const bool moments = reduce.combiner == Combiner::kMoments;
  const double centre = moments ? Fold<double>(ScalarOp::kAdd, kF64, row, length) / length
                                : Fold<double>(ScalarOp::kMax, kF64, row, length);
  if (reduce.field == 0) return centre;
  return SumOf(length, [&] {
    const double deviation = again.Next<double>() - centre;
    return moments ? deviation * deviation : std::exp(deviation);
  });
}

// `rows` has its reduced axes last, and they hold `length` elements.
template <typename T>
void ReduceRange(const op::Reduce& reduce, const Strided& rows, int64_t length, Tensor& result,
                 int64_t begin, int64_t end) {
  Cursor row(rows, begin * length);
  Cursor again = row;
  const DType type = rows.dtype();
  for (int64_t i = begin; i < end; ++i) {
    switch (reduce.combiner) {
      case Combiner::kSum:
      case Combiner::kProduct:
      case Combiner::kMax:
      case Combiner::kMin:
        Store(result, i, Fold<T>(StepOf(reduce.combiner), type, row, length));
        break;
      case Combiner::kArgMax:
      case Combiner::kArgMin:
        Store(result, i, FirstExtreme<T>(reduce.combiner == Combiner::kArgMax, type, row, length));
        break;
      case Combiner::kMoments:
      case Combiner::kMaxAndExpSum:
        Store(result, i, Statistic(reduce, row, again, length));
        break;
    }
  }
}

// What a reduction of no elements gives.
Scalar OfNothing(const op::Reduce& reduce, DType type) {
  if (reduce.field == 1 || reduce.combiner == Combiner::kSum) return Scalar::FromInt(type, 0);
  if (reduce.combiner == Combiner::kProduct) return Scalar::FromInt(type, 1);
  if (reduce.combiner == Combiner::kMoments) return Scalar::FromDouble(type, std::nan(""));
  return reduce.combiner == Combiner::kMin ? Scalar::Highest(type) : Scalar::Lowest(type);
}

Strided Repeated(Scalar value, const std::vector<int64_t>& shape) {
  Strided result{Tensor::FromScalar(value)};
  for (int64_t extent : shape) result.axes.push_back({extent, 0});
  return result;
}

// `rows` and `result` both have the scanned axis last.
template <typename T>
void ScanRows(Combiner combiner, const Strided& rows, Tensor& result) {
  Cursor row(rows, 0);
  T total = 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    const T x = row.Next<T>();
    total = i % rows.axes.back().extent == 0
                ? x
                : Apply(Info(StepOf(combiner)), rows.dtype(), total, x);
    Store(result, i, total);
  }
}

template <typename T>
void FoldRaggedRows(Combiner combiner, const Call& call, Tensor& result) {
  const Strided& values = call.operands[0];
  const int64_t count = values.axes.end()[-2].extent;
  const int64_t width = call.shape.back();
  std::vector<T> totals(width);
  for (int64_t row = 0; row < call.operands[1].size(); ++row) {
    const auto first = static_cast<uint64_t>(Cursor(call.operands[1], row).Next<int64_t>());
    const int64_t length = std::min(Cursor(call.operands[2], row).Next<int64_t>(), count);
    const int64_t table = row / call.shape.end()[-2] * count;
    for (int64_t i = 0; i < length; ++i) {
      const auto source = static_cast<int64_t>(std::min<uint64_t>(first + i, count - 1));
      Cursor value(values, (table + source) * width);
      for (T& total : totals) {
        const T x = value.Next<T>();
        total = i == 0 ? x : Apply(Info(StepOf(combiner)), call.dtype, total, x);
      }
    }
    if (length > 0) Store(result, row * width, absl::MakeConstSpan(totals));
    for (int64_t i = 0; length <= 0 && i < width; ++i)
      result.Set(row * width + i, OfNothing({combiner}, call.dtype));
  }
}

template <typename T>
void ScatterRows(const op::Scatter& scatter, const Call& call, Tensor& result) {
  const int64_t rows = call.shape.end()[-2];
  const int64_t width = call.shape.back();
  std::vector<T> elements(result.size());
  Cursor(call.operands[0], 0).Read(absl::MakeSpan(elements));
  for (int64_t i = 0; i < call.operands[1].size(); ++i) {
    const auto row = Cursor(call.operands[1], i).Next<int64_t>();
    if (row < 0 || row >= rows) continue;
    const int64_t table = i / call.operands[1].axes.back().extent * rows;
    Cursor update(call.operands[2], i * width);
    for (T& element : absl::MakeSpan(elements).subspan((table + row) * width, width)) {
      const T x = update.Next<T>();
      element =
          scatter.combiner ? Apply(Info(StepOf(*scatter.combiner)), call.dtype, element, x) : x;
    }
  }
  Store(result, 0, absl::MakeConstSpan(elements));
}

}  // namespace

absl::StatusOr<Strided> Run(const op::Iota& iota, const Call& call) {
  if (!iota.start.is_constant()) {
    return BadInput("its start ", iota.start.ToString(), " is not constant");
  }
  ASSIGN_OR_RETURN(Tensor result, Allocate(kI64, call.shape));
  for (int64_t i = 0; i < result.size(); ++i) Store(result, i, iota.start.value() + i);
  return Strided::RowMajor(std::move(result));
}

absl::StatusOr<Strided> Run(const op::Map& map, const Call& call) {
  // Where every operand repeats, so does the result.
  std::vector<Strided> operands = call.operands;
  for (size_t axis = 0; axis < call.shape.size(); ++axis) {
    const auto repeats = [&](const Strided& operand) { return operand.axes[axis].stride == 0; };
    if (!std::all_of(operands.begin(), operands.end(), repeats)) continue;
    for (Strided& operand : operands) operand.axes[axis].extent = 1;
  }
  ASSIGN_OR_RETURN(Tensor distinct, MapEveryElement(map.op, operands, call.dtype));
  Strided result = Strided::RowMajor(std::move(distinct));
  for (size_t axis = 0; axis < call.shape.size(); ++axis) {
    if (result.axes[axis].extent == 1) result.axes[axis] = {call.shape[axis], 0};
  }
  return result;
}

absl::StatusOr<Strided> Run(const op::Reduce& reduce, const Call& call) {
  const Strided& operand = call.operands[0];
  Strided rows{operand.storage, {}, operand.offset};
  for (int axis = 0; axis < operand.axes.size(); ++axis) {
    if (std::binary_search(reduce.axes.begin(), reduce.axes.end(), axis)) continue;
    rows.axes.push_back(operand.axes[axis]);
  }
  int64_t length = 1;
  for (int axis : reduce.axes) {
    rows.axes.push_back(operand.axes[axis]);
    length *= operand.axes[axis].extent;
  }
  if (length == 0) return Repeated(OfNothing(reduce, call.dtype), call.shape);

  ASSIGN_OR_RETURN(Tensor result, Allocate(call.dtype, call.shape));
  const auto reduce_range = IsFloat(rows.dtype()) ? ReduceRange<double> : ReduceRange<int64_t>;
  ForEachRange(result.size(), length, [&](int64_t begin, int64_t end) {
    reduce_range(reduce, rows, length, result, begin, end);
  });
  return Strided::RowMajor(std::move(result));
}

absl::StatusOr<Strided> Run(const op::Scan& scan, const Call& call) {
  Strided rows = call.operands[0];
  std::swap(rows.axes[scan.axis], rows.axes.back());
  ASSIGN_OR_RETURN(Tensor scanned, Allocate(call.dtype, rows.shape()));
  (IsFloat(call.dtype) ? ScanRows<double> : ScanRows<int64_t>)(scan.combiner, rows, scanned);
  Strided result = Strided::RowMajor(std::move(scanned));
  std::swap(result.axes[scan.axis], result.axes.back());
  return result;
}

absl::StatusOr<Strided> Run(const op::RaggedReduce& reduce, const Call& call) {
  ASSIGN_OR_RETURN(Tensor result, Allocate(call.dtype, call.shape));
  (IsFloat(call.dtype) ? FoldRaggedRows<double> : FoldRaggedRows<int64_t>)(reduce.combiner, call,
                                                                           result);
  return Strided::RowMajor(std::move(result));
}

absl::StatusOr<Strided> Run(const op::Scatter& scatter, const Call& call) {
  const std::vector<Strided>& x = call.operands;
  if (!scatter.combiner && AreFloatsOf(call.dtype, x[0], x[2])) {
    const DType bits = MovedAs(call.dtype);
    const Call moved{{ReadAs(bits, x[0]), x[1], ReadAs(bits, x[2])}, call.shape, bits};
    ASSIGN_OR_RETURN(Strided scattered, Run(scatter, moved));
    return ReadAs(call.dtype, std::move(scattered));
  }
  ASSIGN_OR_RETURN(Tensor result, Allocate(call.dtype, call.shape));
  (IsFloat(call.dtype) ? ScatterRows<double> : ScatterRows<int64_t>)(scatter, call, result);
  return Strided::RowMajor(std::move(result));
}

}  // namespace cinn_like::reference
