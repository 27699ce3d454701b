#include <gmock/gmock.h>

#include <filesystem>

#include "hlir/ops.h"
#include "tests/hlir/readers/graph_text.h"

namespace cinn_like {
namespace {

using ::testing::HasSubstr;

void ExpectRoundTrip(const absl::StatusOr<Graph>& graph) {
  ASSERT_TRUE(graph.ok()) << graph.status();
  for (GraphEncoding encoding : {GraphEncoding::kText, GraphEncoding::kBinary}) {
    const absl::StatusOr<Graph> read = ReadGraph(WriteGraph(*graph, encoding).value(), encoding);
    ASSERT_TRUE(read.ok()) << read.status();
    EXPECT_TRUE(StructurallyEqual(*graph, *read)) << ToString(*graph) << ToString(*read);
  }
}

TEST(GraphWriter, WritesOneLineForEachNode) {
  Builder b;
  const Value x = b.Input("x", kF16, {Expr::Symbol("n", {1, 99}, 1, 8)});
  b.SetName("scaled");
  b.Output("y", x * 0.1);
  EXPECT_EQ(*WriteGraph(*b.Build(), GraphEncoding::kText), R"(version: 1

dim { name: "n" min: 1 max: 99 hint: 8 }

input { name: "x" type: "float16[n]" }

node { name: "scaled.1" op: "constant" type: "float16" value: "0.1" }
node { name: "scaled.2" op: "view" args: ["scaled.1"] shape: "[n]" axes: [-1] steps: [0] }
node { name: "scaled" op: "mul" args: ["x", "scaled.2"] }

output { name: "y" from: "scaled" }
)");
}

TEST(GraphWriter, EveryScalarOpRoundTrips) {
  for (const ScalarOpInfo& info : ScalarOps()) {
    Builder b;
    std::vector<Value> operands(info.arity, b.Input("x", info.cuda.real ? kF32 : kI32, {3}));
    if (info.rule == TypeRule::kSelect) operands[0] = b.Input("condition", kBool, {3});
    op::Map map{info.op};
    if (info.rule == TypeRule::kCast) map.to = kF32;
    b.Output("exact", b.Add(map, operands));
    map.approximate = info.cuda.approximate != nullptr;
    b.Output("approximate", b.Add(map, operands));
    ExpectRoundTrip(b.Build());
  }
}

TEST(GraphWriter, EveryCombinerAndFieldRoundTrips) {
  using enum Combiner;
  for (Combiner combiner :
       {kSum, kProduct, kMax, kMin, kArgMax, kArgMin, kMoments, kMaxAndExpSum}) {
    Builder b;
    const Value x = b.Input("x", kF32, {2, 3, 4});
    b.Output("some", b.Add(op::Reduce{combiner, {0, 2}, FieldCount(combiner) - 1}, {x}));
    b.Output("none", b.Add(op::Reduce{combiner, {}}, {x}));
    ExpectRoundTrip(b.Build());
  }
}

TEST(GraphWriter, ScansScattersAndEveryKindOfDotRoundTrip) {
  Builder b;
  const Value x = b.Input("x", kF32, {3, 3});
  const Value rows = b.Input("rows", kI64, {3});
  b.Output("scan", b.Add(op::Scan{Combiner::kMin, 0}, {x}));
  b.Output("replace", b.Add(op::Scatter{}, {x, rows, x}));
  b.Output("add", b.Add(op::Scatter{Combiner::kSum}, {x, rows, x}));
  b.Output("tf32", b.Add(op::Dot{.tf32 = true}, {x, x}));
  ExpectRoundTrip(b.Build());
}

TEST(GraphWriter, NodesThatChangeNothingRoundTrip) {
  Builder b;
  const Value x = b.Input("x", kF32, {3});
  b.Output("reshape", b.Add(op::Reshape{{3}}, {x}));
  b.Output("concat", b.Add(op::Concat{0}, {x}));
  b.Output("view", b.Add(op::View{{{3, 0, 1}}, {0}}, {x}));
  b.Output("scalar_view", b.Add(op::View{{}, {2}}, {x}));
  ExpectRoundTrip(b.Build());
}

TEST(GraphWriter, ConstantsOfEveryTypeAndShapeRoundTrip) {
  for (DType dtype : kAllDTypes) {
    Builder b;
    Tensor ends(dtype, {3, 1});
    ends.Set(0, Scalar::Lowest(dtype));
    ends.Set(1, Scalar::Highest(dtype));
    ends.Set(2, Scalar::FromBits(dtype, ~uint64_t{1}));
    b.Output("ends", b.Constant(ends));
    b.Output("empty", b.Constant(Tensor(dtype, {2, 0})));
    b.Output("single", b.Constant(Tensor(dtype, {1, 1})));
    ExpectRoundTrip(b.Build());
  }
}

TEST(GraphWriter, AwkwardAndRepeatedNamesRoundTrip) {
  Builder b;
  Value sum = b.Input("7", kF32, {Expr::Symbol("batch + `1`", {0, 9})});
  b.SetName("inf");
  for (const char* name : {"inf", "inf.2", "a\"b\\c\n", "naïve #1"}) {
    sum = sum + b.Input(name, kF32, {});
  }
  b.SetName("\xff");
  sum = -sum;
  b.Output("7", sum);
  b.Output("inf", sum);
  ExpectRoundTrip(b.Build());
}

TEST(GraphWriter, TheExamplesAndTheFixtureRoundTrip) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("examples/workloads")) {
    if (entry.path().extension() != ".pbtxt") continue;
    ExpectRoundTrip(ReadModel(entry.path()));
    ++count;
  }
  EXPECT_GE(count, 23);
  ExpectRoundTrip(ReadModel("tests/hlir/readers/fixtures/version_1.pbtxt"));
}

TEST(GraphWriter, RefusesDimensionsThatItCouldNotTellApart) {
  Builder b;
  b.Output("y", b.Input("x", kF32, {Expr::Symbol("n", {1, 4}), Expr::Symbol("n", {1, 5})}));
  EXPECT_THAT(WriteGraph(*b.Build(), GraphEncoding::kText).status().ToString(),
              HasSubstr("two different dimensions are named 'n'"));
}

}  // namespace
}  // namespace cinn_like
