// The primitive ops. Everything else, from softmax to padding, is a function in ops.h that builds
// these, so every spelling of a computation reaches the same plan.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hlir/cases.h"
#include "hlir/dtype.h"
#include "hlir/expr.h"
#include "hlir/scalar_op.h"
#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

using Shape = std::vector<Expr>;

// Such as "[batch, 3]".
std::string ToString(const Shape& shape);
// The extents, if all are constant.
std::optional<std::vector<int64_t>> StaticShape(const Shape& shape);

struct Type {
  DType dtype = kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Expr elements() const { return Product(shape); }
  Expr bytes() const { return elements() * SizeOf(dtype); }
  // Such as "float16[batch, 3]".
  std::string ToString() const;

  bool operator==(const Type&) const = default;
};

// How a reduction folds its elements. A combiner with several results gives each to a node of its
// own, by `field`; nodes that differ only in that are computed together.
enum class Combiner : uint8_t {
  kSum,
  kProduct,
  // NaN wins. On bools these are "any" and "all".
  kMax,
  kMin,
  // The int64 row-major position among the reduced axes of the first extreme element, or first NaN.
  kArgMax,
  kArgMin,
  // The mean, and the sum of squared deviations from it.
  kMoments,
  // The maximum, and the sum of exp(x - maximum).
  kMaxAndExpSum,
};

absl::string_view Name(Combiner combiner);
std::optional<Combiner> ParseCombiner(absl::string_view name);
int FieldCount(Combiner combiner);
// The scalar op of a sum, product, maximum or minimum.
ScalarOp StepOf(Combiner combiner);

namespace op {

struct Parameter {
  std::string name;
  Type type;
  bool operator==(const Parameter&) const = default;
};

struct Constant {
  Tensor value;
  bool operator==(const Constant&) const = default;
};

// The int64 vector start, start + 1, ...
struct Iota {
  Expr extent;
  Expr start;
  bool operator==(const Iota&) const = default;
};

// A scalar op on operands of one shape.
struct Map {
  ScalarOp op = ScalarOp::kCopy;
  // The result's type, for a cast or a bit-cast alone.
  std::optional<DType> to;
  // May use the op's hardware approximation. A cast from float32 to 16 bits that has this only
  // changes the type: like 16-bit arithmetic, it rounds where its result is stored.
  bool approximate = false;

  // Whether it is a cast or a bit-cast whose result is always exactly a value of its type.
  bool rounds() const { return to.has_value() && !approximate; }
  bool operator==(const Map&) const = default;
};

// The same elements in the same row-major order.
struct Reshape {
  Shape shape;
  bool operator==(const Reshape&) const = default;
};

// Transposes, broadcasts, slices and windows. The operand's coordinate on axis a is starts[a] plus
// step * coordinate for each of the result's axes whose source is a.
struct View {
  static constexpr int kRepeat = -1;
  struct Axis {
    Expr extent;
    // An axis of the operand, or kRepeat with a step of 0.
    int source = kRepeat;
    int64_t step = 0;
    bool operator==(const Axis&) const = default;
  };
  std::vector<Axis> axes;
  std::vector<Expr> starts;
  // The one that changes nothing.
  static View Whole(const Shape& shape) {
    View view{.starts = Shape(shape.size())};
    for (Expr extent : shape) view.axes.push_back({extent, static_cast<int>(view.axes.size()), 1});
    return view;
  }
  // Whether another of its axes walks the same one of the operand, as a window and its taps do.
  bool Slides(int axis) const {
    return axes[axis].step != 0 && std::ranges::count(axes, axes[axis].source, &Axis::source) > 1;
  }
  bool operator==(const View&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

// Operands: data, and integer indices of the result's shape. The data's coordinate on axis a is the
// result's on axis follows[a], except on the one axis marked kIndexed, where it is the index. A
// negative index counts from the end, and one out of range is an error at run time.
struct Gather {
  static constexpr int kIndexed = -1;
  std::vector<int> follows;
  // If set, an index that is negative or too large reads the last element, and nothing can fail.
  bool clamps = false;
  int indexed() const {
    return static_cast<int>(std::ranges::find(follows, kIndexed) - follows.begin());
  }
  bool operator==(const Gather&) const = default;
};

// Folds away `axes`, which ascend.
struct Reduce {
  Combiner combiner = Combiner::kSum;
  std::vector<int> axes;
  int field = 0;

  // Whether it only compares elements, and so rounds nothing.
  bool compares() const {
    using enum Combiner;
    return combiner == kMax || combiner == kMin || combiner == kArgMax || combiner == kArgMin;
  }
  // Whether each result is one of the elements, unchanged.
  bool picks_element() const {
    return combiner == Combiner::kMax || combiner == Combiner::kMin ||
           (combiner == Combiner::kMaxAndExpSum && field == 0);
  }
  bool operator==(const Reduce&) const = default;
};

// Each element folded with all those before it on `axis`, by a sum, product, maximum or minimum.
struct Scan {
  Combiner combiner = Combiner::kSum;
  int axis = 0;
  bool operator==(const Scan&) const = default;
};

// The `count` least elements on `axis`, in ascending order. They are uint64 keys, which Sort in
// index_ops.h makes of any type.
struct Sort {
  // No axis is longer than 2 to this power, so that a key has room for a position.
  static constexpr int kPositionBits = 30;
  static constexpr int64_t kLongest = int64_t{1} << kPositionBits;
  // A sort with up to so many results is a reduction, which keeps them in registers.
  static constexpr int kMostInRegisters = 8;
  int axis = 0;
  Expr count;
  // If not 0, its maker has proved that a key's bits from this one up are at most `most_rank`, and
  // that keys which agree in those come in order already. No file can say so.
  int rank_place = 0;
  Expr most_rank;
  bool operator==(const Sort&) const = default;
};

// Operands: uint32 ranks and float32 weights [batch..., count], and float32 limits [batch..., 1].
// A row's elements are taken in the order of their keys, which have the rank above the position, in
// 32 bits each. The result is the uint64 key of the first element at which the running sum of the
// weights is not below the limit, or else kNoKey. No weight may be negative.
struct WeightedSelect {
  static constexpr int kRankPlace = 32;
  static constexpr uint64_t kNoKey = ~uint64_t{0};
  // A sum that equals the limit counts as below it.
  bool exceeds = false;
  bool operator==(const WeightedSelect&) const = default;
};

// Operands: values [batch..., count, width], and int64 firsts and lengths [batch..., rows]. Each of
// the result's rows folds that many rows of the values from that first one, by a sum, product,
// maximum or minimum. A length is clamped to [0, count], and a row as by Gather::clamps.
struct RaggedReduce {
  Combiner combiner = Combiner::kSum;
  bool operator==(const RaggedReduce&) const = default;
};

// Operands: data [batch..., rows, width], int64 indices [batch..., count] and updates [batch...,
// count, width]. Update i goes to row indices[i], in order of i, and is dropped if there is no such
// row. It replaces what is there, or is folded into it by a sum, product, maximum or minimum. What
// is folded into 16-bit floats may be float32.
struct Scatter {
  // A row and a position among the updates make one key of a Sort.
  static constexpr int64_t kMostRows = (int64_t{1} << (64 - Sort::kPositionBits)) - 1;
  std::optional<Combiner> combiner;
  // Its maker has proved that no row gets two updates. No file can say so.
  bool distinct = false;
  // It writes only in a run that fails, so it need not wait for the readers of its data.
  bool undoes = false;
  bool operator==(const Scatter&) const = default;
};

// The same memory as words of four bytes, along the last axis: integers of 8 bits as int32, and
// smaller floats as float32. The kernel that computes its operand stores it, so it costs nothing
// there.
struct Words {
  static constexpr int kBytes = 4;
  static constexpr DType Of(DType part) { return IsFloat(part) ? kF32 : kI32; }
  // Its operand is an input that no run changes, and kernels read that.
  bool lies_in_input = false;
  bool operator==(const Words&) const = default;
};

// [batch..., m, k] times [batch..., k, n], with equal batch axes.
struct Dot {
  // What becomes of the float32 sum of 16-bit operands. It means nothing for other types.
  enum Sum : uint8_t {
    // It is a 16-bit value like any other.
    kRounded,
    // It has that type, but the maps that read it, through any views, get it unrounded under every
    // plan and numerics. This is how one op, such as Gemm, scales it or adds a bias.
    kUnrounded,
    // The result is float32. WidenSums makes this of kUnrounded, for fusion.
    kWide,
  };
  // The operands may be op::Words, and each product then the sum of those of their parts.
  // kPackings has their types. Pairs may take subnormal operands and sums as zero.
  // clang-format off
  enum Packing : uint8_t {
    kUnpacked, kBytes, kSignedBytes, kPairs, kE4M3s, kE4M3sByE5M2s, kE5M2sByE4M3s, kE5M2s,
  };
  // clang-format on
  // May round float32 operands to the 11 significant bits of TF32.
  bool tf32 = false;
  Sum sum = kRounded;
  Packing packing = kUnpacked;
  bool operator==(const Dot&) const = default;
};

}  // namespace op

using Op = std::variant<op::Parameter, op::Constant, op::Iota, op::Map, op::Reshape, op::View,
                        op::Concat, op::Gather, op::Reduce, op::Dot, op::Scan, op::Sort,
                        op::RaggedReduce, op::Scatter, op::Words, op::WeightedSelect>;

// Such as "add", "view" or "reduce_sum".
std::string OpName(const Op& op);

// Checks an op against its operands' types, and returns its own. This is the whole definition of a
// well-formed node. A bound that depends on a symbol passes unless it provably fails.
absl::StatusOr<Type> InferType(const Op& op, absl::Span<const Type* const> operands);

struct PackingInfo {
  absl::string_view name;
  // The parts of each operand's words.
  DType left, right;
};
// In the order of op::Dot::Packing.
inline constexpr auto kPackings = std::to_array<PackingInfo>({
    {"none", kF32, kF32},
    {"bytes", kU8, kI8},
    {"signed_bytes", kI8, kI8},
    {"pairs", kBF16, kBF16},
    {"e4m3", kE4M3, kE4M3},
    {"e4m3_e5m2", kE4M3, kE5M2},
    {"e5m2_e4m3", kE5M2, kE4M3},
    {"e5m2", kE5M2, kE5M2},
});
// A set of them.
using Packings = std::bitset<kPackings.size()>;

}  // namespace cinn_like
