// Along one axis, with pixels d and taps g, the two results y of a tile are
//
//     v = (d0 - d2,  d1 + d2,            d2 - d1,            d3 - d1)
//     u = (g0,       (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
//     m = v * u, summed over the channels
//     y = (m0 + m1 + m2, m1 - m2 + m3)
//
// The signs are chosen so that v[i] = d[i] ± d[2 - i / 2] and y[i] = m[i] ± m[i + 1] + m[i + 2].
// Both are then maps of views, which fuse like any others.
#include "passes/graph/winograd.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

using op::View;

constexpr int kTaps = 3;
constexpr int kPoints = 4;
// With fewer channels the sums cost more than is saved, and with fewer tiles the larger weights do.
constexpr int64_t kLeastChannels = 48;
constexpr int64_t kLeastTiles = 12;

// Of [batch..., height, width, 3, 3, channels], from the end.
enum WindowAxis : int8_t { kHeight = -5, kWidth, kDown, kAcross, kChannels };

std::array<float, kPoints> Transformed(float g0, float g1, float g2) {
  const double ends = double{g0} + g2;
  return {g0, static_cast<float>((ends + g1) / 2), static_cast<float>((ends - g1) / 2), g2};
}

// From [3 * 3 * channels, outputs] to [4 * 4, channels, outputs].
Tensor TransformedWeights(const Tensor& weights) {
  const int64_t count = weights.size() / kTaps / kTaps;
  Tensor result(kF32, {kPoints * kPoints, count / weights.shape()[1], weights.shape()[1]});
  const auto* from = reinterpret_cast<const float*>(weights.data());
  auto* to = reinterpret_cast<float*>(result.data());
  for (int64_t at = 0; at < count; ++at) {
    const auto row = [&](int64_t i) {
      const float* taps = from + i * kTaps * count + at;
      return Transformed(taps[0], taps[count], taps[2 * count]);
    };
    const std::array rows = {row(0), row(1), row(2)};
    for (int j = 0; j < kPoints; ++j) {
      const std::array column = Transformed(rows[0][j], rows[1][j], rows[2][j]);
      for (int i = 0; i < kPoints; ++i) to[(i * kPoints + j) * count + at] = column[i];
    }
  }
  return result;
}

// Whether the view takes 3 by 3 windows one pixel apart, from an image of a known size.
bool SlidesThreeByThree(const View& view) {
  if (std::ssize(view.axes) < -kHeight) return false;
  const auto axis = [&](WindowAxis place) { return view.axes.end()[place]; };
  const auto slides = [&](View::Axis place, View::Axis tap) {
    return place.extent.is_constant() && place.step == 1 &&
           tap == View::Axis{kTaps, place.source, 1} &&
           std::ranges::count(view.axes, place.source, &View::Axis::source) == 2;
  };
  return slides(axis(kHeight), axis(kDown)) && slides(axis(kWidth), axis(kAcross));
}

class Convolution {
 public:
  Convolution(NodeId windows, Expr outputs, Rewriter& r)
      : view_(*r[windows].As<View>()),
        image_(r[windows].operands[0]),
        outputs_(outputs),
        down_(CeilDiv(axis(kHeight).extent, 2)),
        across_(CeilDiv(axis(kWidth).extent, 2)),
        r_(r) {
    for (auto each = view_.axes.begin(); each != view_.axes.end() + kHeight; ++each)
      images_ = images_ * each->extent;
  }

  bool Gains() const {
    return std::min(axis(kChannels).extent.hint(), outputs_.hint()) >= kLeastChannels &&
           (images_ * down_ * across_).hint() >= kLeastTiles;
  }
  Expr depth() const { return axis(kChannels).extent * kTaps * kTaps; }

  // [images, height, width, outputs]
  NodeId Results(const Tensor& weights) {
    const NodeId points = r_.Reshape(
        Points(), {images_ * down_ * across_, kPoints * kPoints, axis(kChannels).extent});
    const NodeId products = r_.Add(
        op::Dot{},
        {r_.Transpose(points, {1, 0, 2}), r_.Add(op::Constant{TransformedWeights(weights)}, {})});
    const NodeId tiles =
        Tiles(r_.Reshape(products, {kPoints, kPoints, images_, down_, across_, outputs_}));
    const View crop{{{images_, 0, 1},
                     {axis(kHeight).extent, 1, 1},
                     {axis(kWidth).extent, 2, 1},
                     {outputs_, 3, 1}},
                    Shape(4)};
    return r_.Add(crop, {r_.Reshape(tiles, {images_, down_ * 2, across_ * 2, outputs_})});
  }

 private:
  View::Axis axis(WindowAxis place) const { return view_.axes.end()[place]; }

  // a + signs * b, where the signs run along these adjacent axes of two elements each.
  NodeId SignedSum(NodeId a, NodeId b, int first_axis, const std::vector<double>& signs) {
    if (a == kKeep) return kKeep;
    View spread{.starts = Shape(1)};
    for (Expr extent : r_[a].type.shape) spread.axes.push_back({extent});
    for (int64_t step = std::ssize(signs) / 2, at = first_axis; step > 0; step /= 2)
      spread.axes[at++] = {2, 0, step};
    const NodeId table =
        r_.Add(op::Constant{Tensor::FromDoubles(kF32, {std::ssize(signs)}, signs)}, {});
    return r_.Map(ScalarOp::kAdd, {a, r_.Map(ScalarOp::kMul, {r_.Add(spread, {table}), b})});
  }

  // An odd side gets another line, which only results that are cropped depend on.
  NodeId ImageOfWholeTiles() {
    NodeId image = image_;
    for (View::Axis side : {axis(kHeight), axis(kWidth)}) {
      if (side.extent % 2 == 0 || image == kKeep) continue;
      Shape line = r_[image].type.shape;
      line[side.source] = 1;
      image = r_.Add(op::Concat{side.source}, {image, r_.Splat(Scalar::FromInt(kF32, 0), line)});
    }
    return image;
  }

  // v, as [batch..., down, across, 2, 2, 2, 2, channels].
  NodeId Points() {
    const NodeId image = ImageOfWholeTiles();
    const auto pixels = [&](bool is_other_row, bool is_other_column) {
      View view{{view_.axes.begin(), view_.axes.end() + kHeight}, view_.starts};
      view.axes.push_back({down_, axis(kHeight).source, 2});
      view.axes.push_back({across_, axis(kWidth).source, 2});
      for (auto [source, is_other] : {std::pair(axis(kHeight).source, is_other_row),
                                      {axis(kWidth).source, is_other_column}}) {
        view.axes.push_back({2, source, is_other ? -1 : 2});
        view.axes.push_back(is_other ? View::Axis{2} : View::Axis{2, source, 1});
        if (is_other) view.starts[source] = view.starts[source] + 2;
      }
      view.axes.push_back(axis(kChannels));
      return r_.Add(view, {image});
    };
    const int rows = static_cast<int>(view_.axes.size()) + kDown;
    const std::vector<double> signs = {-1, 1, -1, -1};
    const auto along_row = [&](bool is_other) {
      return SignedSum(pixels(is_other, false), pixels(is_other, true), rows + 2, signs);
    };
    return SignedSum(along_row(false), along_row(true), rows, signs);
  }

  // y, as [images, down, 2, across, 2, outputs].
  NodeId Tiles(NodeId products) {
    const auto shifted = [&](int i, int j) {
      const View view{
          {{images_, 2, 1}, {down_, 3, 1}, {2, 0, 1}, {across_, 4, 1}, {2, 1, 1}, {outputs_, 5, 1}},
          {i, j, 0, 0, 0, 0}};
      return r_.Add(view, {products});
    };
    const auto sum = [&](int along, const auto& term) {
      return r_.Map(ScalarOp::kAdd, {SignedSum(term(0), term(1), along, {1, -1}), term(2)});
    };
    return sum(2, [&](int i) { return sum(4, [&](int j) { return shifted(i, j); }); });
  }

  const View& view_;
  const NodeId image_;
  const Expr outputs_;
  // Counts of tiles.
  const Expr down_;
  const Expr across_;
  Expr images_ = 1;
  Rewriter& r_;
};

}  // namespace

Graph UseWinograd(const Graph& graph) {
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || node.As<op::Dot>()->left != op::Dot::kAsGiven ||
        node.type.dtype != kF32 || node.type.rank() != 2 ||
        !graph[node.operands[0]].Is<op::Reshape>())
      return kKeep;
    const NodeId windows = r[r.CopyOf(node.operands[0])].operands[0];
    if (!r[windows].Is<View>() || !SlidesThreeByThree(*r[windows].As<View>())) return kKeep;
    Convolution convolution(windows, node.type.shape[1], r);
    const NodeId right = r.CopyOf(node.operands[1]);
    if (!convolution.Gains() || r[right].type.shape[0] != convolution.depth()) return kKeep;
    const std::optional<Tensor> weights = ValueOfWeight(right, r);
    return weights ? r.Reshape(convolution.Results(*weights), node.type.shape) : kKeep;
  });
}

}  // namespace cinn_like
