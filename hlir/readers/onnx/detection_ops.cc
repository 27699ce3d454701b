// ONNX ops on the boxes of object detectors.
#include <array>

#include "hlir/control_flow.h"
#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"

namespace cinn_like {
namespace {

// NonMaxSuppression -------------------------------------------------------------------------------

// Where boxes begin and end, on one axis of the image.
struct Sides {
  Value low, high;
};
using Boxes = std::array<Sides, 2>;

Boxes ToBoxes(absl::FunctionRef<Value(int)> coordinate, bool by_centre) {
  const auto sides = [&](int axis) {
    const Value a = coordinate(axis), b = coordinate(axis + 2);
    return by_centre ? Sides{a - b / 2, a + b / 2} : Sides{Min(a, b), Max(a, b)};
  };
  return {sides(0), sides(1)};
}

// Whether the intersection over the union is above the threshold.
Value Overlap(const Boxes& a, const Boxes& b, Value threshold) {
  const auto area = [](const Boxes& x) { return (x[0].high - x[0].low) * (x[1].high - x[1].low); };
  const auto shared = [&](int axis) {
    return Relu(Min(a[axis].high, b[axis].high) - Max(a[axis].low, b[axis].low));
  };
  const Value intersection = shared(0) * shared(1);
  return Less(threshold, intersection / (area(a) + area(b) - intersection));
}

// Each row of `left` marks candidates, best first. A trip keeps the best that is left in each row,
// and drops those that overlap it. Returns a mask of the kept ones.
Value Suppress(const Boxes& boxes, Value left, Value most, Value threshold) {
  Builder& b = left.builder();
  const Shape shape = left.shape();
  const auto goes_on = [&](Value candidates, Value kept) {
    return Both(ReduceMax(candidates, {0, 1, 2}), Less(kept, most));
  };
  const LoopStart start{.has_condition = true,
                        .carried = {goes_on(left, b.Extent(0)), left, Zeros(b, left.type())}};
  const Values last = Loop(b, start, [&](Value trip, const Values& carried) {
    const Value places = Cast(b.Iota(shape[2]), kI32);
    const Value best = Reduce(
        Combiner::kMin, Select(carried[1], places, Cast(b.Extent(shape[2]), kI32)), {2}, kKeepDims);
    Boxes chosen = boxes;
    for (auto& [low, high] : chosen) {
      low = GatherClamped(low, best, 2);
      high = GatherClamped(high, best, 2);
    }
    const Value still =
        Both(Both(carried[1], Less(best, places)), Not(Overlap(boxes, chosen, threshold)));
    return Values{goes_on(still, trip + 1), still,
                  Map(ScalarOp::kOr, {carried[2], Equal(best, places)})};
  });
  return b.status().ok() ? last[2] : left;
}

Values BuildNonMaxSuppression(OnnxCall& call) {
  Builder& b = call.builder();
  const bool by_centre = call.Flag("center_point_box", false);
  const Value scores = Widened(call.Input(1));
  if (!HasRank(call, scores, 3)) return {};
  Shape shape = scores.shape();
  const Value boxes = Fitted(Widened(call.Input(0)), {shape[0], shape[2], 4});
  if (boxes.shape() != Shape{shape[0], shape[2], 4})
    return call.Fail("its boxes ", boxes.type().ToString(), " do not fit its scores ",
                     scores.type().ToString());
  const auto number = [&](int index, DType dtype) {
    return Converted(Reshape(call.OptionalInput(index).value_or(b.Extent(0)), {}), dtype);
  };
  // Only as many are sorted as pass the threshold in some class.
  Value passing = BroadcastTo(b.Extent(shape[2]), {shape[0], shape[1], 1});
  Value keys = scores;
  if (call.OptionalInput(4)) {
    const Value passes = Less(number(4, scores.dtype()), scores);
    passing = ReduceSum(Cast(passes, kI64), {2}, kKeepDims);
    keys = Select(passes, scores, -InfinityLike(scores));
    shape[2] = call.context().computed.Count(Relu(ReduceMax(passing, {0, 1, 2})), shape[2]);
  }
  const Value order = Sort(keys, 2, shape[2], Order::kDescending).positions;
  const auto coordinate = [&](int i) {
    return GatherClamped(BroadcastTo(Unsqueezed(At(boxes, 2, i), 1), scores.shape()), order, 2);
  };
  const Value left = Less(b.Iota(shape[2]), passing);
  if (call.failed()) return {};
  const Value kept =
      Suppress(ToBoxes(coordinate, by_centre), left, number(2, kI64), number(3, boxes.dtype()));
  const Value positions = TruePositions(call, kept);
  Values columns = Unravelled(positions, shape);
  columns[2] = GatherClamped(Reshape(order, {Product(shape)}), positions, 0);
  return {Stacked(columns, 1)};
}

// RoiAlign ----------------------------------------------------------------------------------------

// The pixels that the samples of each bin blend, on one axis. All are [regions, bins, samples, 2].
struct BinTaps {
  Value pixels, weights;
  // A region may take fewer samples than another.
  Value is_taken;
  // For each region.
  Value count;
};

BinTaps TapsOfBins(OnnxCall& call, Value start, Value length, int64_t bins, Expr extent) {
  Builder& b = call.builder();
  const DType real = start.dtype();
  const int64_t ratio = call.Int("sampling_ratio", 0);
  const Value width = length / static_cast<double>(bins);
  const Value count =
      ratio > 0 ? ScalarLike(start, static_cast<double>(ratio)) : Map(ScalarOp::kCeil, {width});
  const Expr most =
      ratio > 0 ? ratio
                : call.context().computed.Count(Relu(ReduceMax(Cast(count, kI64), {0, 1, 2, 3})),
                                                Expr::Symbol("", {0, kMaxElements}, 1, 4));
  const Value sample = Cast(Along(b.Iota(most), 2, 4), real);
  const Value given =
      start + Cast(Along(b.Iota(bins), 1, 4), real) * width + (sample + 0.5) * width / count;
  const Value end = Cast(b.Extent(extent), real);
  const Value is_inside = Both(AtMost(ScalarLike(end, -1), given), AtMost(given, end));
  const Value place = Select(is_inside, Min(Relu(given), end - 1), ScalarLike(end, 0));
  const Value fraction = place - Floor(place);
  const Value second = b.Iota(2);
  const Value weights = Select(Cast(second, kBool), fraction, ScalarLike(end, 1) - fraction);
  return {Min(Cast(place, kI64) + second, b.Extent(extent - 1)),
          Select(is_inside, weights, ScalarLike(end, 0)),
          BroadcastTo(Less(sample, count), weights.shape()), Relu(count)};
}

Values BuildRoiAlign(OnnxCall& call) {
  Builder& b = call.builder();
  const Value x = Widened(call.Input(0));
  const bool averages = call.Choice("mode", {"avg", "max"}) == 0;
  const bool shifts = call.opset() >= 16 && call.Choice("coordinate_transformation_mode",
                                                        {"half_pixel", "output_half_pixel"}) == 0;
  const std::array bins = {call.Int("output_height", 1), call.Int("output_width", 1)};
  if (!HasRank(call, x, 4) || !HasRank(call, call.Input(1), 2)) return {};
  const Shape image = x.shape();
  const Expr regions = call.Input(1).shape()[0];
  const Value corners =
      Converted(Fitted(call.Input(1), 1, 4), x.dtype()) * call.Float("spatial_scale", 1) -
      (shifts ? 0.5 : 0);
  const auto taps = [&](int axis) {
    const Value start = Along(At(corners, 1, 1 - axis), 0, 4);
    const Value length = Along(At(corners, 1, 3 - axis), 0, 4) - start;
    return TapsOfBins(call, start, shifts ? length : Max(length, ScalarLike(x, 1)), bins[axis],
                      image[2 + axis]);
  };
  const BinTaps rows = taps(0), columns = taps(1);
  if (call.failed()) return {};
  // These have the axes [regions, bins down, bins across, taps down, taps across, channels].
  const auto down = [&](Value y) {
    return Reshape(y, {regions, bins[0], 1, rows.pixels.shape()[2] * 2, 1, 1});
  };
  const auto across = [&](Value y) {
    return Reshape(y, {regions, 1, bins[1], 1, columns.pixels.shape()[2] * 2, 1});
  };
  const Value batch = Gather(b.Iota(image[0]), Fitted(call.Input(2), Shape{regions}), 0);
  const Value pixels =
      (Along(batch, 0, 6) * b.Extent(image[2]) + down(rows.pixels)) * b.Extent(image[3]) +
      across(columns.pixels);
  if (call.failed()) return {};
  const Value table = Reshape(MoveAxis(x, 1, 3), {image[0] * image[2] * image[3], image[1]});
  Shape all = pixels.shape();
  all.back() = image[1];
  const op::Gather gather{.follows = {op::Gather::kIndexed, 5}, .clamps = true};
  Value terms = b.Add(gather, {table, BroadcastTo(pixels, all)}) *
                (down(rows.weights) * across(columns.weights));
  if (call.Int("sampling_ratio", 0) <= 0) {
    terms = Select(Both(down(rows.is_taken), across(columns.is_taken)), terms,
                   averages ? ScalarLike(x, 0) : -InfinityLike(x));
  }
  const Value count = rows.count * columns.count;
  const Value y =
      averages ? ReduceSum(terms, {3, 4}) / Max(count, ScalarLike(x, 1))
               : Select(Less(ScalarLike(x, 0), count), ReduceMax(terms, {3, 4}), ScalarLike(x, 0));
  return {Converted(MoveAxis(y, 3, 1), call.Input(0).dtype())};
}

constexpr auto kDetectionOps = std::to_array<OnnxOp>({
    {"NonMaxSuppression", 5, BuildNonMaxSuppression},
    {"RoiAlign", 3, BuildRoiAlign},
});

}  // namespace

absl::Span<const OnnxOp> OnnxDetectionOps() { return kDetectionOps; }

}  // namespace cinn_like
