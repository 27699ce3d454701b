#include <algorithm>
#include <utility>

#include "hlir/extent_limits.h"
#include "hlir/op.h"

namespace cinn_like {
namespace {

using Operands = absl::Span<const Type* const>;
using Inferred = absl::StatusOr<Type>;

absl::Status ExpectOperands(Operands operands, size_t count) {
  if (operands.size() == count) return absl::OkStatus();
  return BadInput("needs ", count, count == 1 ? " operand" : " operands", ", but has ",
                  operands.size());
}

absl::Status Mismatch(absl::string_view what, const Type& a, const Type& b) {
  return BadInput(what, " differ: ", a.ToString(), " and ", b.ToString());
}

absl::Status CheckShape(const Shape& shape) {
  RETURN_IF_ERROR(CheckExtents(shape));
  std::vector<int64_t> least;
  for (Expr extent : shape) {
    const Range range = extent.range();
    least.push_back(range.max < 0 ? range.max : std::max<int64_t>(range.min, 0));
  }
  return CountElements(least).status();
}

Inferred Infer(const op::Parameter& parameter, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 0));
  return parameter.type;
}

Inferred Infer(const op::Constant& constant, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 0));
  const Tensor& value = constant.value;
  return Type{value.dtype(), Shape(value.shape().begin(), value.shape().end())};
}

Inferred Infer(const op::Iota& iota, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 0));
  if (!(iota.start + iota.extent).valid()) return BadInput("its values overflow 64 bits");
  RETURN_IF_ERROR(CheckExtent(iota.start));
  return Type{kI64, {iota.extent}};
}

Inferred Infer(const op::Map& map, Operands operands) {
  const ScalarOpInfo& info = Info(map.op);
  RETURN_IF_ERROR(ExpectOperands(operands, info.arity));
  const Type& last = *operands.back();
  for (size_t i = 0; i < operands.size(); ++i) {
    const Type& operand = *operands[i];
    if (operand.shape != last.shape) return Mismatch("shapes", operand, last);
    if (info.rule == TypeRule::kSelect && i == 0) {
      if (operand.dtype != kBool)
        return BadInput("the condition is ", Name(operand.dtype), ", not bool");
    } else if (operand.dtype != last.dtype) {
      return Mismatch("element types", operand, last);
    }
  }
  if (info.Spelling(last.dtype) == nullptr) return BadInput("does not apply to ", Name(last.dtype));
  if (map.to.has_value() != (info.rule == TypeRule::kCast)) {
    return BadInput("a cast, and only a cast, names its result's type");
  }
  if (map.op == ScalarOp::kBitCast && (SizeOf(*map.to) != SizeOf(last.dtype) || *map.to == kBool)) {
    return BadInput("the bits of ", Name(last.dtype), " cannot be read as ", Name(*map.to));
  }
  const bool has_approximation =
      map.op == ScalarOp::kCast
          ? last.dtype == kF32 && IsNarrowFloat(*map.to)
          : info.cuda.approximate != nullptr && ComputeType(last.dtype) == kF32;
  if (map.approximate && !has_approximation)
    return BadInput("has no approximation for ", Name(last.dtype));
  return Type{map.to.value_or(info.rule == TypeRule::kPredicate ? kBool : last.dtype), last.shape};
}

Inferred Infer(const op::Reshape& reshape, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 1));
  RETURN_IF_ERROR(CheckShape(reshape.shape));
  Type type{operands[0]->dtype, reshape.shape};
  if (type.elements() != operands[0]->elements())
    return Mismatch("element counts", *operands[0], type);
  return type;
}

Inferred Infer(const op::View& view, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 1));
  const Type& operand = *operands[0];
  if (view.starts.size() != operand.shape.size()) {
    return BadInput("has ", view.starts.size(), " starts for ", operand.ToString());
  }
  for (Expr start : view.starts) RETURN_IF_ERROR(CheckExtent(start));
  Type type{operand.dtype};
  std::vector<Expr> first = view.starts;
  std::vector<Expr> last = view.starts;
  for (const auto& [extent, source, step] : view.axes) {
    if (source < op::View::kRepeat || source >= operand.rank()) {
      return BadInput(operand.ToString(), " has no axis ", source);
    }
    if ((source == op::View::kRepeat) != (step == 0)) {
      return BadInput("an axis has a step of 0 exactly when it repeats");
    }
    if (step < -kMaxElements || step > kMaxElements)
      return BadInput("step ", step, " is too large");
    type.shape.push_back(extent);
    if (step == 0) continue;
    Expr& end = step > 0 ? last[source] : first[source];
    end = end + (extent - 1) * step;
  }
  RETURN_IF_ERROR(CheckShape(type.shape));
  if (type.elements() == 0) return type;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (!first[axis].valid() || !last[axis].valid() || ProvablyLess(first[axis], 0) ||
        ProvablyAtMost(operand.shape[axis], last[axis])) {
      return BadInput("reads ", first[axis].ToString(), " to ", last[axis].ToString(), " on axis ",
                      axis, " of ", operand.ToString());
    }
  }
  return type;
}

Inferred Infer(const op::Concat& concat, Operands operands) {
  if (operands.empty()) return BadInput("needs an operand");
  Type type = *operands[0];
  if (concat.axis < 0 || concat.axis >= type.rank()) {
    return BadInput(type.ToString(), " has no axis ", concat.axis);
  }
  for (const Type* operand : operands.subspan(1)) {
    if (operand->rank() != type.rank()) return Mismatch("ranks", *operands[0], *operand);
    Type rest = *operand;
    rest.shape[concat.axis] = type.shape[concat.axis];
    if (rest != type) return Mismatch("types or other axes", *operands[0], *operand);
    type.shape[concat.axis] = type.shape[concat.axis] + operand->shape[concat.axis];
  }
  return type;
}

Inferred Infer(const op::Gather& gather, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 2));
  const Type& data = *operands[0];
  const Type& indices = *operands[1];
  if (!IsInteger(indices.dtype))
    return BadInput("its indices are ", Name(indices.dtype), ", not integers");
  if (gather.follows.size() != data.shape.size() ||
      std::count(gather.follows.begin(), gather.follows.end(), op::Gather::kIndexed) != 1) {
    return BadInput("must index one axis of ", data.ToString(), " and follow on the others");
  }
  for (int axis = 0; axis < data.rank(); ++axis) {
    const int followed = gather.follows[axis];
    if (followed == op::Gather::kIndexed) {
      if (data.shape[axis] == 0 && ProvablyLess(0, indices.elements())) {
        return BadInput("indexes the empty axis ", axis, " of ", data.ToString());
      }
    } else if (followed < 0 || followed >= indices.rank() ||
               ProvablyLess(data.shape[axis], indices.shape[followed])) {
      return BadInput("indices ", indices.ToString(), " do not fit axis ", axis, " of ",
                      data.ToString());
    }
  }
  return Type{data.dtype, indices.shape};
}

Inferred Infer(const op::Reduce& reduce, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 1));
  const Type& operand = *operands[0];
  const Combiner combiner = reduce.combiner;
  const bool position = combiner == Combiner::kArgMax || combiner == Combiner::kArgMin;
  const bool arithmetic = combiner == Combiner::kSum || combiner == Combiner::kProduct;
  if (reduce.field < 0 || reduce.field >= FieldCount(combiner)) {
    return BadInput("has no field ", reduce.field);
  }
  if ((arithmetic && operand.dtype == kBool) ||
      (FieldCount(combiner) > 1 && !IsFloat(operand.dtype))) {
    return BadInput("does not apply to ", Name(operand.dtype));
  }
  Type type{position ? kI64 : operand.dtype};
  size_t next = 0;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (next == reduce.axes.size() || reduce.axes[next] != axis) {
      type.shape.push_back(operand.shape[axis]);
      continue;
    }
    ++next;
    if (position && operand.shape[axis] == 0) {
      return BadInput("axis ", axis, " of ", operand.ToString(), " is empty");
    }
  }
  if (next != reduce.axes.size())
    return BadInput("its axes are not ascending axes of ", operand.ToString());
  return type;
}

absl::Status ExpectPlainFold(Combiner combiner, DType dtype) {
  if (combiner > Combiner::kMin) return BadInput("cannot fold by ", Name(combiner));
  if (dtype == kBool && combiner < Combiner::kMax) return BadInput("does not apply to bool");
  return absl::OkStatus();
}

Inferred Infer(const op::Scan& scan, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 1));
  const Type& operand = *operands[0];
  RETURN_IF_ERROR(ExpectPlainFold(scan.combiner, operand.dtype));
  if (scan.axis < 0 || scan.axis >= operand.rank())
    return BadInput(operand.ToString(), " has no axis ", scan.axis);
  return operand;
}

Inferred Infer(const op::Sort& sort, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 1));
  Type type = *operands[0];
  if (type.dtype != kU64) return BadInput("its keys are ", Name(type.dtype), ", not uint64");
  if (sort.axis < 0 || sort.axis >= type.rank())
    return BadInput(type.ToString(), " has no axis ", sort.axis);
  RETURN_IF_ERROR(CheckExtent(sort.count));
  const Expr length = std::exchange(type.shape[sort.axis], sort.count);
  if (ProvablyLess(length, sort.count))
    return BadInput("cannot take ", sort.count.ToString(), " of ", length.ToString(), " elements");
  if (ProvablyLess(op::Sort::kLongest, length))
    return BadInput("cannot sort more than ", op::Sort::kLongest, " elements on one axis");
  return type;
}

Inferred Infer(const op::WeightedSelect& /*select*/, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 3));
  const Type& ranks = *operands[0];
  Shape one = ranks.shape;
  if (!one.empty()) one.back() = 1;
  if (ranks.dtype != kU32 || one.empty() || *operands[1] != Type{kF32, ranks.shape} ||
      *operands[2] != Type{kF32, one}) {
    return BadInput("cannot select from ranks ", ranks.ToString(), " by weights ",
                    operands[1]->ToString(), " and limits ", operands[2]->ToString());
  }
  if (ProvablyLess(op::Sort::kLongest, ranks.shape.back()))
    return BadInput("cannot select from more than ", op::Sort::kLongest, " elements on one axis");
  return Type{kU64, one};
}

// Of the rows that these int64 indices pick from a table [batch..., rows, width], if they fit it.
std::optional<Shape> ShapeOfRows(const Type& table, const Type& indices) {
  if (table.rank() < 2 || indices.rank() != table.rank() - 1 || indices.dtype != kI64 ||
      !std::equal(indices.shape.begin(), indices.shape.end() - 1, table.shape.begin()))
    return std::nullopt;
  Shape shape = indices.shape;
  shape.push_back(table.shape.back());
  return shape;
}

Inferred Infer(const op::RaggedReduce& reduce, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 3));
  const Type& values = *operands[0];
  RETURN_IF_ERROR(ExpectPlainFold(reduce.combiner, values.dtype));
  if (*operands[1] != *operands[2])
    return Mismatch("firsts and lengths", *operands[1], *operands[2]);
  if (const std::optional<Shape> shape = ShapeOfRows(values, *operands[1]))
    return Type{values.dtype, *shape};
  return BadInput("cannot fold the rows of ", values.ToString(), " by ", operands[1]->ToString());
}

Inferred Infer(const op::Scatter& scatter, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 3));
  const Type& data = *operands[0];
  const Type& indices = *operands[1];
  const Type& updates = *operands[2];
  if (scatter.combiner) RETURN_IF_ERROR(ExpectPlainFold(*scatter.combiner, data.dtype));
  const bool is_wide = scatter.combiner && updates.dtype == ComputeType(data.dtype);
  if (ShapeOfRows(data, indices) != updates.shape || (updates.dtype != data.dtype && !is_wide)) {
    return BadInput("cannot scatter ", updates.ToString(), " into ", data.ToString(), " by ",
                    indices.ToString());
  }
  if (ProvablyLess(op::Sort::kLongest, indices.shape.back()) ||
      ProvablyLess(op::Scatter::kMostRows, data.shape.end()[-2])) {
    return BadInput("cannot scatter more than ", op::Sort::kLongest, " updates, or into more than ",
                    op::Scatter::kMostRows, " rows");
  }
  return data;
}

Inferred Infer(const op::Words& /*words*/, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 1));
  Type type = *operands[0];
  const int parts = op::Words::kBytes / std::min(SizeOf(type.dtype), op::Words::kBytes);
  const auto is_part = [&](const PackingInfo& info) { return info.left == type.dtype; };
  if (std::none_of(kPackings.begin() + 1, kPackings.end(), is_part) || type.rank() == 0 ||
      !ProvablyDivisible(type.shape.back(), parts))
    return BadInput("cannot make words of ", type.ToString());
  type.dtype = op::Words::Of(type.dtype);
  type.shape.back() = type.shape.back() / parts;
  return type;
}

Inferred Infer(const op::Dot& dot, Operands operands) {
  RETURN_IF_ERROR(ExpectOperands(operands, 2));
  const Type& a = *operands[0];
  const Type& b = *operands[1];
  if (a.dtype != b.dtype) return Mismatch("element types", a, b);
  if (a.dtype == kBool) return BadInput("does not apply to bool");
  if (dot.packing != op::Dot::kUnpacked && a.dtype != op::Words::Of(kPackings[dot.packing].left))
    return BadInput(a.ToString(), " holds no words of ", kPackings[dot.packing].name);
  if (a.rank() < 2 || a.rank() != b.rank() ||
      !std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin()) ||
      a.shape.back() != b.shape[b.rank() - 2]) {
    return BadInput("cannot multiply ", a.ToString(), " by ", b.ToString());
  }
  Type type{dot.sum == op::Dot::kWide ? ComputeType(b.dtype) : b.dtype, a.shape};
  type.shape.back() = b.shape.back();
  return type;
}

// Whether it has arithmetic of its own. A map's is that of its scalar op.
bool Folds(const Op& op) {
  const auto* scatter = std::get_if<op::Scatter>(&op);
  return std::holds_alternative<op::Reduce>(op) || std::holds_alternative<op::Dot>(op) ||
         std::holds_alternative<op::Scan>(op) || std::holds_alternative<op::RaggedReduce>(op) ||
         (scatter != nullptr && scatter->combiner);
}

}  // namespace

absl::StatusOr<Type> InferType(const Op& op, absl::Span<const Type* const> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (IsStorageType(operands[i]->dtype) &&
        (Folds(op) || (i > 0 && std::holds_alternative<op::Gather>(op))))
      return BadInput("does not apply to ", Name(operands[i]->dtype), ": cast it first");
  }
  ASSIGN_OR_RETURN(Type type,
                   std::visit([&](const auto& kind) { return Infer(kind, operands); }, op));
  RETURN_IF_ERROR(CheckShape(type.shape));
  return type;
}

}  // namespace cinn_like
