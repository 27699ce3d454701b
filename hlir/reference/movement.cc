// The primitives that move elements without changing them.
#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "hlir/reference/primitives.h"

namespace cinn_like::reference {

absl::StatusOr<Strided> Run(const op::Reshape& /*reshape*/, const Call& call) {
  const Strided& operand = call.operands[0];
  const auto repeats = [](Strided::Axis axis) { return axis.extent == 1 || axis.stride == 0; };
  if (std::all_of(operand.axes.begin(), operand.axes.end(), repeats)) {
    Strided result{operand.storage, {}, operand.offset};
    for (int64_t extent : call.shape) result.axes.push_back({extent, 0});
    return result;
  }
  ASSIGN_OR_RETURN(const Tensor dense, Materialize(operand, operand.dtype()));
  return Strided::RowMajor(dense.Reshaped(call.shape));
}

absl::StatusOr<Strided> Run(const op::Words& /*words*/, const Call& call) {
  ASSIGN_OR_RETURN(const Tensor bytes, Materialize(call.operands[0], call.operands[0].dtype()));
  ASSIGN_OR_RETURN(Tensor words, Tensor::FromBytes(call.dtype, call.shape, bytes.bytes()));
  return Strided::RowMajor(std::move(words));
}

absl::StatusOr<Strided> Run(const op::View& view, const Call& call) {
  const Strided& operand = call.operands[0];
  Strided result{operand.storage, {}, operand.offset};
  for (size_t axis = 0; axis < view.starts.size(); ++axis) {
    const Expr start = view.starts[axis];
    if (!start.is_constant()) return BadInput("its start ", start.ToString(), " is not constant");
    result.offset += start.value() * operand.axes[axis].stride;
  }
  for (const auto& [extent, source, step] : view.axes) {
    const bool moves = step != 0 && extent != 1;
    result.axes.push_back({extent.value(), moves ? step * operand.axes[source].stride : 0});
  }
  return result;
}

absl::StatusOr<Strided> Run(const op::Concat& concat, const Call& call) {
  ASSIGN_OR_RETURN(Tensor joined, Allocate(call.dtype, call.shape));
  Strided place = Strided::RowMajor(joined);
  Strided::Axis& along = place.axes[concat.axis];
  for (const Strided& part : call.operands) {
    along.extent = part.axes[concat.axis].extent;
    if (part.dtype() == call.dtype) {
      CopyElements(part, place);
    } else {
      ASSIGN_OR_RETURN(const Tensor converted, Materialize(part, call.dtype));
      CopyElements(Strided::RowMajor(converted), place);
    }
    place.offset += along.extent * along.stride;
  }
  return Strided::RowMajor(std::move(joined));
}

absl::StatusOr<Strided> Run(const op::Gather& gather, const Call& call) {
  const Strided& data = call.operands[0];
  const Strided& indices = call.operands[1];
  // Where each element of the result would come from if its index were 0.
  Strided origin{data.storage, {}, data.offset};
  for (int64_t extent : call.shape) origin.axes.push_back({extent, 0});
  Strided::Axis indexed{};
  for (size_t axis = 0; axis < data.axes.size(); ++axis) {
    if (gather.follows[axis] == op::Gather::kIndexed) {
      indexed = data.axes[axis];
    } else {
      origin.axes[gather.follows[axis]].stride += data.axes[axis].stride;
    }
  }
  const int64_t lowest = IsSigned(indices.dtype()) ? -indexed.extent : 0;
  const auto in_range = [&](int64_t index) { return index >= lowest && index < indexed.extent; };

  ASSIGN_OR_RETURN(Tensor result, Allocate(data.dtype(), call.shape));
  std::atomic<bool> failed = false;
  ForEachRange(result.size(), 1, [&](int64_t begin, int64_t end) {
    Cursor from(origin, begin);
    Cursor at(indices, begin);
    for (int64_t i = begin; i < end; ++i) {
      auto index = at.Next<int64_t>();
      if (gather.clamps && (index < 0 || index >= indexed.extent)) index = indexed.extent - 1;
      if (!in_range(index)) {
        failed = true;
        return;
      }
      const int64_t coordinate = index < 0 ? index + indexed.extent : index;
      result.Set(i, data.storage.Get(from.NextOffset() + coordinate * indexed.stride));
    }
  });
  if (!failed) return Strided::RowMajor(std::move(result));

  // The first bad index is the one to report, whichever thread met one first.
  Cursor at(indices, 0);
  auto index = at.Next<Scalar>();
  while (in_range(index.ToInt())) index = at.Next<Scalar>();
  return BadInput("index ",
                  IsSigned(index.type()) ? absl::StrCat(index.ToInt()) : absl::StrCat(index.bits()),
                  " is out of range for an axis of ", indexed.extent);
}

absl::StatusOr<Strided> Run(const op::Sort& sort, const Call& call) {
  Strided rows = call.operands[0];
  std::swap(rows.axes[sort.axis], rows.axes.back());
  std::vector<int64_t> shape = rows.shape();
  std::vector<int64_t> keys(shape.back());
  const int64_t count = shape.back() = call.shape[sort.axis];
  ASSIGN_OR_RETURN(Tensor sorted, Allocate(kU64, shape));
  Cursor row(rows, 0);
  for (int64_t first = 0; first < sorted.size(); first += count) {
    row.Read(absl::MakeSpan(keys));
    std::ranges::sort(keys, std::less<uint64_t>());
    Store(sorted, first, absl::MakeConstSpan(keys).first(count));
  }
  Strided result = Strided::RowMajor(std::move(sorted));
  std::swap(result.axes[sort.axis], result.axes.back());
  return result;
}

absl::StatusOr<Strided> Run(const op::WeightedSelect& select, const Call& call) {
  ASSIGN_OR_RETURN(Tensor found, Allocate(kU64, call.shape));
  Cursor ranks(call.operands[0], 0), weights(call.operands[1], 0), limits(call.operands[2], 0);
  std::vector<std::pair<uint64_t, double>> elements(call.operands[0].axes.back().extent);
  for (int64_t row = 0; row < found.size(); ++row) {
    for (size_t i = 0; i < elements.size(); ++i) {
      elements[i] = {ranks.Next<Scalar>().bits() << op::WeightedSelect::kRankPlace | i,
                     weights.Next<double>()};
    }
    std::ranges::sort(elements, {}, &std::pair<uint64_t, double>::first);
    const auto limit = limits.Next<double>();
    double sum = 0;
    uint64_t chosen = op::WeightedSelect::kNoKey;
    for (const auto& [key, weight] : elements) {
      const auto rounded = static_cast<float>(sum += weight);
      if (select.exceeds ? rounded <= limit : rounded < limit) continue;
      chosen = key;
      break;
    }
    found.Set(row, Scalar::FromBits(kU64, chosen));
  }
  return Strided::RowMajor(std::move(found));
}

}  // namespace cinn_like::reference
