#include "hlir/readers/graph/graph_ops.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "hlir/index_ops.h"
#include "hlir/ops.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/graph/constant_syntax.h"
#include "hlir/readers/graph/graph_step_ops.h"
#include "hlir/readers/graph/graph_window_ops.h"
#include "hlir/readers/suggestion.h"

namespace cinn_like {
namespace {

using Axes = std::vector<int64_t>;

using Call = GraphCall;

// Sources ----------------------------------------------------------------------------------------

Value MakeConstant(const Call& call) {
  Builder& b = call.builder;
  const Type type = call.Checked(ParseType(call.node.type(), call.scope.dimensions));
  if (call.node.has_value() == call.node.has_data()) {
    return b.Fail(BadInput("a constant has either a value or data"));
  }
  const std::optional<std::vector<int64_t>> shape = StaticShape(type.shape);
  if (call.node.has_data()) {
    if (!shape) return b.Fail(BadInput("data cannot fill the symbolic ", type.ToString()));
    return b.Constant(call.Checked(Tensor::FromBytes(type.dtype, *shape, call.node.data())));
  }
  const Tensor numbers = call.Checked(ParseNumbers(call.node.value(), type.dtype));
  if (shape && call.Checked(CountElements(*shape)) == numbers.size() && b.status().ok()) {
    return b.Constant(numbers.Reshaped(*shape));
  }
  if (numbers.size() == 1) return BroadcastTo(b.Constant(numbers.Reshaped({})), type.shape);
  return b.Fail(BadInput("has ", numbers.size(), " numbers for ", type.ToString()));
}

Value MakeIota(const Call& call) {
  const Shape shape = call.ShapeOf(call.node.shape());
  if (shape.size() != 1) return call.builder.Fail(BadInput("the shape of an iota has one axis"));
  return call.builder.Iota(shape[0], call.Extent(call.node.start(), 0));
}

Value MakeExtent(const Call& call) {
  return call.builder.Extent(call.Checked(ParseExtent(call.node.value(), call.scope.dimensions)));
}

// Elementwise ------------------------------------------------------------------------------------

Value MakeScalarOp(const Call& call) {
  const ScalarOp scalar = *ParseScalarOp(call.node.op());
  const bool selects = Info(scalar).rule == TypeRule::kSelect;
  std::vector<Value> args = call.Args(selects ? 1 : 0);
  if (selects) args.insert(args.begin(), call.Arg(0, kBool));
  Shape shape;
  for (Value arg : args) shape = call.Checked(BroadcastShapes(shape, arg.shape()));
  for (Value& arg : args) arg = BroadcastTo(arg, shape);
  return call.builder.Add(op::Map{.op = scalar, .approximate = call.node.approximate()}, args);
}

// Here and for other primitives, a node that changes nothing is kept, as it was in the graph that
// was written.
Value MakeCast(const Call& call) {
  const DType to = call.Checked(ParseElementType(call.node.to()));
  return call.builder.Add(op::Map{ScalarOp::kCast, to, call.node.approximate()}, {call.Arg(0, to)});
}

Value MakeBitCast(const Call& call) {
  const DType to = call.Checked(ParseElementType(call.node.to()));
  return call.builder.Add(op::Map{ScalarOp::kBitCast, to}, {call.Arg(0)});
}

template <Value (*kFunction)(Value)>
Value MakeUnary(const Call& call) {
  return kFunction(call.Arg(0));
}

template <ScalarOp kOp>
Value MakeSwapped(const Call& call) {
  const std::vector<Value> args = call.Args();
  return Map(kOp, {args[1], args[0]});
}

Value Silu(Value x) { return x * Sigmoid(x); }

Value MakeClamp(const Call& call) {
  const std::vector<Value> args = call.Args();
  return Clamp(args[0], args[1], args[2]);
}

// Moving elements --------------------------------------------------------------------------------

Value MakeReshape(const Call& call) {
  const Value x = call.Arg(0);
  const Shape shape = call.Checked(InferMissingExtent(call.ShapeOf(call.node.shape()), x.type()));
  return call.builder.Add(op::Reshape{shape}, {x});
}

Value MakeTranspose(const Call& call) {
  const Value x = call.Arg(0);
  Axes reversed(x.rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return Transpose(x, call.node.axes().empty() ? reversed : call.axes());
}

Value MakeBroadcast(const Call& call) {
  const Value x = call.Arg(0);
  return BroadcastTo(x, call.ShapeOf(call.node.shape()));
}

Value MakeSlice(const Call& call) {
  const Value x = call.Arg(0);
  const std::optional<int> axis = NormalizeAxis(x, call.node.axis(), x.rank());
  if (!axis) return x;
  const int64_t step = call.node.step();
  if (step == 0 || step < -kMaxElements || step > kMaxElements) {
    return call.builder.Fail(BadInput("cannot step by ", step));
  }
  const Expr extent = x.shape()[*axis];
  const auto bound = [&](const std::string& text, Expr fallback) {
    const Expr given = call.Extent(text, fallback);
    return !text.empty() && ProvablyLess(given, 0) ? extent + given : given;
  };
  const Expr start = bound(call.node.start(), step > 0 ? 0 : extent - 1);
  const Expr end = bound(call.node.end(), step > 0 ? extent : -1);
  return Slice(x, *axis, start, CeilDiv(step > 0 ? end - start : start - end, std::abs(step)),
               step);
}

Value MakePad(const Call& call) {
  const Value x = call.Arg(0);
  const Value fill = call.node.args_size() > 1 ? call.Arg(1, x.dtype()) : ScalarLike(x, 0);
  const Expr before = call.Extent(call.node.before(), 0);
  return Pad(x, call.node.axis(), before, call.Extent(call.node.after(), 0), fill);
}

Value MakeConcat(const Call& call) {
  const std::vector<Value> parts = call.Args();
  const std::optional<int> axis = NormalizeAxis(parts[0], call.node.axis(), parts[0].rank());
  return call.builder.Add(op::Concat{axis.value_or(0)}, parts);
}

template <Value (*kFunction)(Value, Value, int64_t)>
Value MakeGather(const Call& call) {
  const Value data = call.Arg(0);
  return kFunction(data, call.Arg(1, kI64), call.node.axis());
}

Value MakeGeneralGather(const Call& call) {
  return call.builder.Add(
      op::Gather{{call.node.axes().begin(), call.node.axes().end()}, call.node.clamps()},
      {call.Arg(0), call.Arg(1, kI64)});
}

Value MakeView(const Call& call) {
  const Value x = call.Arg(0);
  const Shape shape = call.ShapeOf(call.node.shape());
  if (call.node.axes_size() != shape.size() || call.node.steps_size() != shape.size()) {
    return call.builder.Fail(BadInput("its shape, axes and steps differ in length"));
  }
  op::View view{.starts =
                    call.node.has_starts() ? call.ShapeOf(call.node.starts()) : Shape(x.rank())};
  for (int i = 0; i < shape.size(); ++i) {
    view.axes.push_back({shape[i], call.node.axes(i), call.node.steps(i)});
  }
  return call.builder.Add(view, {x});
}

// Reductions -------------------------------------------------------------------------------------

Axes AxesOrAll(const Call& call, Value x) {
  Axes all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  return call.node.axes().empty() ? all : call.axes();
}

Axes AxesOrLast(const Call& call) { return call.node.axes().empty() ? Axes{-1} : call.axes(); }

KeepDims NodeKeepsDims(const Call& call) { return call.node.keep_dims() ? kKeepDims : kDropDims; }

template <Combiner kCombiner>
Value MakeReduction(const Call& call) {
  const Value x = call.Arg(0);
  return Reduce(kCombiner, x, AxesOrAll(call, x), NodeKeepsDims(call));
}

Value MakeMean(const Call& call) {
  const Value x = call.Arg(0);
  return ReduceMean(x, AxesOrAll(call, x), NodeKeepsDims(call));
}

Combiner CombinerOf(const Call& call) {
  const std::optional<Combiner> combiner = ParseCombiner(call.node.combiner());
  if (!combiner) call.builder.Fail(BadInput("no combiner is named ", Quoted(call.node.combiner())));
  return combiner.value_or(Combiner::kSum);
}

Value MakeReduce(const Call& call) {
  const std::vector<int> axes(call.node.axes().begin(), call.node.axes().end());
  return call.builder.Add(op::Reduce{CombinerOf(call), axes, call.node.field()}, {call.Arg(0)});
}

Value MakeScan(const Call& call) { return Scan(CombinerOf(call), call.Arg(0), call.AxisOr(-1)); }

// The axis of a sort, and how many of its elements to take.
op::Sort SortOf(const Call& call, Value x) {
  const std::optional<int> axis = NormalizeAxis(x, call.AxisOr(-1), x.rank());
  return axis ? op::Sort{*axis, call.Extent(call.node.count(), x.shape()[*axis])} : op::Sort();
}

Value MakeSortKeys(const Call& call) {
  const Value keys = call.Arg(0);
  return call.builder.Add(SortOf(call, keys), {keys});
}

template <Value Sorted::* kPart>
Value MakeSort(const Call& call) {
  const Value x = call.Arg(0);
  const op::Sort sort = SortOf(call, x);
  return Sort(x, sort.axis, sort.count,
              call.node.descending() ? Order::kDescending : Order::kAscending).*
         kPart;
}

Value MakeWeightedSelect(const Call& call) {
  return call.builder.Add(op::WeightedSelect{call.node.exceeds()},
                          {call.Arg(0), call.Arg(1), call.Arg(2)});
}

Value MakeRaggedReduce(const Call& call) {
  return call.builder.Add(op::RaggedReduce{CombinerOf(call)},
                          {call.Arg(0), call.Arg(1), call.Arg(2)});
}

Value MakeUpdateCache(const Call& call) {
  return UpdateCache(call.Arg(0), call.Arg(1), call.Arg(2), call.AxisOr(-2), /*circular=*/false);
}

Value MakeScatter(const Call& call) {
  op::Scatter scatter;
  if (call.node.has_combiner()) scatter.combiner = CombinerOf(call);
  return call.builder.Add(scatter, {call.Arg(0), call.Arg(1), call.Arg(2)});
}

template <Value (*kFunction)(Value, int64_t)>
Value MakeSoftmax(const Call& call) {
  return kFunction(call.Arg(0), call.AxisOr(-1));
}

Value MakeLayerNorm(const Call& call) {
  const Value x = call.Arg(0);
  const std::optional<Value> scale = call.OptionalArg(1, x.dtype());
  return LayerNorm(x, AxesOrLast(call), call.node.epsilon(), scale, call.OptionalArg(2, x.dtype()));
}

Value MakeRmsNorm(const Call& call) {
  const Value x = call.Arg(0);
  return RmsNorm(x, AxesOrLast(call), call.node.epsilon(), call.OptionalArg(1, x.dtype()));
}

// The enumerator that a field names, or the first if it is not given.
template <typename Enum>
Enum Named(const Call& call, absl::string_view field, bool given, const std::string& name,
           absl::Span<const absl::string_view> names) {
  const auto* found = given ? std::ranges::find(names, name) : names.begin();
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  call.builder.Fail(
      BadInput(field, " is ", Quoted(name), ", not one of ", absl::StrJoin(names, ", ")));
  return {};
}

constexpr auto kPackingNames = [] {
  std::array<absl::string_view, kPackings.size()> names;
  std::ranges::transform(kPackings, names.begin(), &PackingInfo::name);
  return names;
}();

op::Dot DotOf(const Call& call) {
  const proto::Graph::Node& node = call.node;
  return {.tf32 = node.tf32(),
          .sum = Named<op::Dot::Sum>(call, "sum", node.has_sum(), node.sum(), kDotSumNames),
          .packing = Named<op::Dot::Packing>(call, "packing", node.has_packing(), node.packing(),
                                             kPackingNames)};
}

Value MakeMatMul(const Call& call) {
  const std::vector<Value> args = call.Args();
  return MatMul(args[0], args[1], DotOf(call));
}

// What a dot's `left` makes of its first operand.
Value LeftOperandOf(const Call& call, Value given, DType dtype) {
  enum Left : uint8_t { kAsGiven, kSoftmax, kZeroIfMasked, kZeroIfNan };
  const Left left =
      Named<Left>(call, "left", call.node.has_left(), call.node.left(),
                  {"as_given", "softmax", "softmax_or_zero_if_masked", "softmax_or_zero_if_nan"});
  if (left == kAsGiven) return given;
  if (given.dtype() != ComputeType(dtype)) {
    return call.builder.Fail(BadInput("the scores of a softmax for ", Name(dtype), " must be ",
                                      Name(ComputeType(dtype)), ", not ", Name(given.dtype())));
  }
  Value weights = Softmax(given, /*axis=*/-1);
  if (left != kSoftmax) {
    const Value masked = ScalarLike(given, -std::numeric_limits<double>::infinity());
    const Value is_empty = left == kZeroIfNan
                               ? Map(ScalarOp::kIsNan, {weights})
                               : Map(ScalarOp::kEqual, {ReduceMax(given, {-1}, kKeepDims), masked});
    weights = Select(is_empty, ScalarLike(given, 0), weights);
  }
  return given.dtype() == dtype ? weights : Cast(weights, dtype);
}

Value MakeWords(const Call& call) { return call.builder.Add(op::Words{}, {call.Arg(0)}); }

Value MakeDot(const Call& call) {
  std::vector<Value> args = call.Args();
  args[0] = LeftOperandOf(call, args[0], args[1].dtype());
  return call.builder.Add(DotOf(call), args);
}

// The table --------------------------------------------------------------------------------------

constexpr int kAnyNumber = std::numeric_limits<int>::max();

// Each scalar op that is not here is an op too, under its own name.
constexpr auto kOps = std::to_array<GraphOp>({
    {"constant", 0, 0, "type", "value data", MakeConstant},
    {"iota", 0, 0, "shape", "start", MakeIota},
    {"extent", 0, 0, "value", "", MakeExtent},

    {"cast", 1, 1, "to", "approximate", MakeCast},
    {"bit_cast", 1, 1, "to", "", MakeBitCast},
    {"greater", 2, 2, "", "", MakeSwapped<ScalarOp::kLess>},
    {"greater_equal", 2, 2, "", "", MakeSwapped<ScalarOp::kLessEqual>},
    {"clamp", 3, 3, "", "", MakeClamp},
    {"reciprocal", 1, 1, "", "", MakeUnary<Reciprocal>},
    {"relu", 1, 1, "", "", MakeUnary<Relu>},
    {"silu", 1, 1, "", "", MakeUnary<Silu>},
    {"gelu", 1, 1, "", "", MakeUnary<Gelu>},
    {"gelu_tanh", 1, 1, "", "", MakeUnary<GeluTanh>},

    {"reshape", 1, 1, "shape", "", MakeReshape},
    {"transpose", 1, 1, "", "axes", MakeTranspose},
    {"broadcast", 1, 1, "shape", "", MakeBroadcast},
    {"slice", 1, 1, "axis", "start end step", MakeSlice},
    {"pad", 1, 2, "axis", "before after", MakePad},
    {"concat", 1, kAnyNumber, "axis", "", MakeConcat},
    {"gather", 2, 2, "", "axis", MakeGather<Gather>},
    {"gather_elements", 2, 2, "", "axis", MakeGather<GatherElements>},
    {"general_gather", 2, 2, "axes", "clamps", MakeGeneralGather},
    {"view", 1, 1, "shape", "axes steps starts", MakeView},

    {"sum", 1, 1, "", "axes keep_dims", MakeReduction<Combiner::kSum>},
    {"product", 1, 1, "", "axes keep_dims", MakeReduction<Combiner::kProduct>},
    {"reduce_max", 1, 1, "", "axes keep_dims", MakeReduction<Combiner::kMax>},
    {"reduce_min", 1, 1, "", "axes keep_dims", MakeReduction<Combiner::kMin>},
    {"argmax", 1, 1, "", "axes keep_dims", MakeReduction<Combiner::kArgMax>},
    {"argmin", 1, 1, "", "axes keep_dims", MakeReduction<Combiner::kArgMin>},
    {"mean", 1, 1, "", "axes keep_dims", MakeMean},
    {"reduce", 1, 1, "combiner", "axes field", MakeReduce},
    {"softmax", 1, 1, "", "axis", MakeSoftmax<Softmax>},
    {"log_softmax", 1, 1, "", "axis", MakeSoftmax<LogSoftmax>},
    {"layer_norm", 1, 3, "", "axes epsilon", MakeLayerNorm},
    {"rms_norm", 1, 2, "", "axes epsilon", MakeRmsNorm},
    {"matmul", 2, 2, "", "sum", MakeMatMul},
    {"dot", 2, 2, "", "left tf32 sum packing", MakeDot},
    {"words", 1, 1, "", "", MakeWords},
    {"scan", 1, 1, "combiner", "axis", MakeScan},
    {"sort", 1, 1, "", "axis count descending", MakeSort<&Sorted::values>},
    {"argsort", 1, 1, "", "axis count descending", MakeSort<&Sorted::positions>},
    {"sort_keys", 1, 1, "", "axis count", MakeSortKeys},
    {"weighted_select", 3, 3, "", "exceeds", MakeWeightedSelect},
    {"ragged_reduce", 3, 3, "combiner", "", MakeRaggedReduce},
    {"scatter", 3, 3, "", "combiner", MakeScatter},
    {"update_cache", 3, 3, "", "axis", MakeUpdateCache},

    {"conv", 2, 3, "", "strides dilations pads groups tf32 channels_first", MakeConv},
    {"conv_transpose", 2, 3, "", "strides dilations pads groups tf32 channels_first",
     MakeConvTranspose},
    {"conv_weights_gradient", 2, 2, "window", "strides dilations pads groups tf32 channels_first",
     MakeWeightsGradient},
    {"max_pool", 1, 1, "window", "strides dilations pads round_up", MakeMaxPool},
    {"average_pool", 1, 1, "window", "strides dilations pads round_up count_padding",
     MakeAveragePool},

    {"if", 1, 1, "body", "results", MakeIf},
    {"loop", 0, kAnyNumber, "body", "count has_condition results", MakeLoop},
    {"size", 1, 1, "", "axis", MakeSize},
    {"call", 0, kAnyNumber, "function types", "results", MakeCall},
    {"draw", 0, 0, "", "", MakeDraw},
});

absl::StatusOr<GraphOp> FindOp(const std::string& name) {
  const absl::Span<const GraphOp> all = AllGraphOps();
  if (const auto* op = std::ranges::find(all, name, &GraphOp::name); op != all.end()) return *op;
  if (name.empty()) return BadInput("has no op");
  std::vector<absl::string_view> names;
  for (const GraphOp& op : all) names.push_back(op.name);
  return BadInput("no op is named ", Quoted(name), Suggestion(name, names));
}

absl::Status CheckFields(const proto::Graph::Node& node, const GraphOp& op) {
  if (node.args_size() < op.fewest_args || node.args_size() > op.most_args) {
    const std::string range = op.most_args == op.fewest_args ? ""
                              : op.most_args == kAnyNumber   ? " or more"
                                                             : absl::StrCat(" to ", op.most_args);
    return BadInput(op.name, " takes ", op.fewest_args, range, op.most_args == 1 ? " arg" : " args",
                    ", but has ", node.args_size());
  }
  std::vector<absl::string_view> missing = absl::StrSplit(op.required, ' ', absl::SkipEmpty());
  std::vector<absl::string_view> taken = absl::StrSplit(op.optional, ' ', absl::SkipEmpty());
  taken.insert(taken.begin(), missing.begin(), missing.end());
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  proto::Graph::Node::GetReflection()->ListFields(node, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    std::erase(missing, field->name());
    const bool common = field->number() <= proto::Graph::Node::kTypeFieldNumber;
    if (common || std::count(taken.begin(), taken.end(), field->name()) > 0) continue;
    return BadInput(op.name, " takes no '", field->name(), "'", taken.empty() ? "" : "; it takes ",
                    absl::StrJoin(taken, ", "));
  }
  return missing.empty() ? absl::OkStatus() : BadInput(op.name, " needs '", missing[0], "'");
}

}  // namespace

absl::Span<const GraphOp> AllGraphOps() {
  static const std::vector<GraphOp> kAll = [] {
    std::vector<GraphOp> all(kOps.begin(), kOps.end());
    for (const ScalarOpInfo& info : ScalarOps()) {
      if (std::ranges::count(kOps, info.name, &GraphOp::name) > 0) continue;
      const absl::string_view optional = info.cuda.approximate != nullptr ? "approximate" : "";
      all.push_back({info.name, info.arity, info.arity, "", optional, MakeScalarOp});
    }
    return all;
  }();
  return kAll;
}

absl::StatusOr<Value> GraphScope::Find(const std::string& name) const {
  if (const auto found = values.find(name); found != values.end()) return found->second;
  std::vector<absl::string_view> names;
  for (const auto& [known, value] : values) names.push_back(known);
  return BadInput("no input or earlier node is named ", Quoted(name), Suggestion(name, names));
}

Values BuildGraphNode(const GraphCall& call) {
  const absl::StatusOr<GraphOp> op = FindOp(call.node.op());
  const absl::Status usable = op.ok() ? CheckFields(call.node, *op) : op.status();
  if (!usable.ok()) return {call.builder.Fail(usable)};
  return std::visit([&](auto build) { return Values{build(call)}; }, op->build);
}

}  // namespace cinn_like
