#include "hlir/graph.h"

#include <gmock/gmock.h>

#include <functional>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

absl::StatusOr<Graph> Make(const std::function<Value(Value)>& function) {
  Builder b;
  b.Output("y", function(b.Input("x", kF16, {4, 6})));
  return b.Build();
}

// The result's type, or the error.
std::string Outcome(const std::function<Value(Value)>& function) {
  const absl::StatusOr<Graph> graph = Make(function);
  if (!graph.ok()) return std::string(graph.status().message());
  return (*graph)[graph->outputs()[0].node].type.ToString();
}

TEST(Graph, KnowsConsumersAndOutputs) {
  const Graph graph = Make([](Value x) { return x * x + x; }).value();
  EXPECT_THAT(graph.consumers(0), ElementsAre(1, 2));
  EXPECT_TRUE(graph.IsOutput(2));
  EXPECT_FALSE(graph.IsOutput(1));
}

TEST(Graph, Prints) {
  const auto model = [](Value x) { return ReduceSum(Slice(x, 1, 1, 3, 2) * 0.5, {-1}); };
  EXPECT_EQ(ToString(*Make(model)), R"(%0 = parameter("x") : float16[4, 6]
%1 = view(%0, [i0, 2*i1 + 1]) : float16[4, 3]
%2 = constant(0.5) : float16[]
%3 = view(%2, []) : float16[4, 3]
%4 = mul(%1, %3) : float16[4, 3]
%5 = reduce_sum(%4, axes=[1]) : float16[4]
output "y" = %5
)");
}

TEST(Graph, StructuralEqualitySeesOpsBitsAndSharing) {
  const auto equal = [](auto a, auto b) { return StructurallyEqual(*Make(a), *Make(b)); };
  const auto shared = [](Value x) {
    const Value e = Exp(x);
    return e + e;
  };
  const auto after_dead_code = [&](Value x) {
    Log(x);
    return shared(x);
  };
  const auto repeated = [](Value x) { return Exp(x) + Exp(x); };
  EXPECT_TRUE(equal(shared, after_dead_code));
  EXPECT_FALSE(equal(shared, repeated));
  EXPECT_FALSE(equal(repeated, shared));
  EXPECT_FALSE(equal([](Value x) { return x + 0.0; }, [](Value x) { return x + -0.0; }));
}

TEST(Graph, VerifyWantsAnOutputAndDistinctNames) {
  Builder b;
  const Value x = b.Input("x", kF32, {});
  EXPECT_EQ(b.Build().status().message(), "the graph has no outputs");
  b.Output("x", x);
  EXPECT_TRUE(b.Build().ok());
  b.Output("x", x);
  EXPECT_EQ(b.Build().status().message(), "two outputs are named 'x'");
  b.Input("", kF32, {});
  EXPECT_EQ(b.Build().status().message(), "an input has no name");
}

TEST(Builder, TheFirstErrorSticks) {
  const auto model = [](Value x) {
    const Value bad = x + Transpose(x, {1, 0});
    return Softmax(Pad(Gather(MatMul(bad, bad), bad, 1), 0, 1, 1, bad), 5);
  };
  EXPECT_EQ(Outcome(model), "add: shapes [4, 6] and [6, 4] do not broadcast");
}

TEST(Builder, RefusesAValueOfAnotherBuilder) {
  Builder other;
  const Value foreign = other.Input("z", kF16, {4, 6});
  EXPECT_THAT(Outcome([&](Value x) { return x + foreign; }), HasSubstr("another builder"));
}

TEST(Ops, InferShapes) {
  EXPECT_EQ(Outcome([](Value x) { return Reshape(x, {4, 1, 6}) + x; }), "float16[4, 4, 6]");
  EXPECT_EQ(Outcome([](Value x) { return ReduceMean(x, {-2}, kKeepDims); }), "float16[1, 6]");
  EXPECT_EQ(Outcome([](Value x) { return MatMul(x, ReduceSum(x, {0})); }), "float16[4]");
  EXPECT_EQ(Outcome([](Value x) { return Pad(x, 1, -2, 1, ScalarLike(x, 0)); }), "float16[4, 5]");
}

TEST(Ops, NameTheirMistakes) {
  EXPECT_THAT(Outcome([](Value x) { return Softmax(x, 2); }), HasSubstr("axis 2 is out of range"));
  EXPECT_THAT(Outcome([](Value x) { return ReduceSum(x, {1, -1}); }), HasSubstr("twice"));
  EXPECT_THAT(Outcome([](Value x) { return Transpose(x, {0}); }), HasSubstr("does not permute"));
  EXPECT_THAT(Outcome([](Value x) { return BroadcastTo(x, {6}); }), HasSubstr("cannot broadcast"));
  EXPECT_THAT(Outcome([](Value x) { return Slice(x, 0, 2, 3); }), HasSubstr("reads 2 to 4"));
  EXPECT_THAT(Outcome([](Value x) { return Gelu(Cast(x, kI8)); }), HasSubstr("apply to int8"));
}

}  // namespace
}  // namespace cinn_like
