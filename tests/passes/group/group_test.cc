#include "passes/group/group.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// One group of all the ops so far.
OrRefusal<Group> Fuse(const std::vector<Value>& stores, GroupRequest request = {}) {
  const Graph& graph = stores[0].builder().graph();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (IsComputed(graph[id])) request.members.push_back(id);
  }
  for (Value store : stores) request.stores.push_back(store.id());
  return MakeGroup(graph, request);
}

// Such as "8 rows: reduce 64, then store 64", with "then" between passes.
std::string Outline(const OrRefusal<Group>& made) {
  if (const auto* refusal = std::get_if<Refusal>(&made))
    return absl::StrCat("refused by ", refusal->rule, ": ", refusal->reason);
  const auto& group = std::get<Group>(made);
  std::string text = absl::StrCat(group.rows.ToString(), " rows: ");
  for (size_t i = 0; i < group.stages.size(); ++i) {
    const Stage& stage = group.stages[i];
    if (i > 0) text += stage.pass > group.stages[i - 1].pass ? ", then " : ", ";
    absl::StrAppend(&text,
                    stage.finishes()      ? "finish "
                    : stage.folds_rows()  ? "across "
                    : stage.reduces_row() ? "reduce "
                                          : "store ",
                    stage.length.ToString());
  }
  return text;
}

int64_t Count(const OrRefusal<Group>& made, Term::Kind kind) {
  return std::ranges::count(std::get<Group>(made).terms, kind, &Term::kind);
}

TEST(Group, EachElementOfAPointwiseGroupIsARow) {
  Builder b;
  const Value y = Exp(b.Input("x", kF32, {8, 64}) + b.Input("bias", kF32, {64}));
  EXPECT_EQ(Outline(Fuse({y})), "512 rows: store 1");
}

TEST(Group, SoftmaxLoadsItsRowOnceForThreePasses) {
  Builder b;
  const OrRefusal<Group> made = Fuse({Softmax(b.Input("x", kF32, {8, 64}), -1)});
  ASSERT_EQ(Outline(made), "8 rows: reduce 64, then reduce 64, then store 64");
  EXPECT_EQ(Count(made, Term::kLoad), 1);
}

TEST(Group, RowsAreFoundThroughReshapesAndOverOuterAxes) {
  Builder groups;
  const Value grouped = Reshape(groups.Input("x", kF32, {2, 12, 25}), {2, 3, 100});
  EXPECT_THAT(Outline(Fuse({Exp(Reshape(RmsNorm(grouped, {2}, 1e-5), {2, 12, 25}))})),
              "6 rows: reduce 100, then store 100");
  Builder batch;
  EXPECT_THAT(Outline(Fuse({RmsNorm(batch.Input("x", kF32, {2, 12, 25}), {0, 2}, 1e-5)})),
              "12 rows: reduce 50, then store 50");
}

TEST(Group, ATransposeGetsRowsForTiling) {
  Builder b;
  EXPECT_EQ(Outline(Fuse({Exp(Transpose(b.Input("x", kF32, {40, 24}), {1, 0}))})),
            "24 rows: store 40");
}

TEST(Group, IndependentReductionsShareAPassAndFieldsShareAStage) {
  Builder b;
  const Value x = b.Input("x", kF32, {8, 64});
  const Value mean = b.Add(op::Reduce{Combiner::kMoments, {1}, 0}, {x});
  const Value squares = b.Add(op::Reduce{Combiner::kMoments, {1}, 1}, {x});
  EXPECT_EQ(Outline(Fuse({mean + squares + ReduceMax(x, {1})})),
            "8 rows: reduce 64, reduce 64, then store 1");
}

TEST(Group, AReductionIsReadOnlyInItsOwnRow) {
  Builder b;
  const Value x = b.Input("x", kF32, {16, 16});
  const Value sums = ReduceSum(x, {1});
  // The shapes agree, but element (i, j) needs the sum of row j as well as of row i.
  EXPECT_THAT(Outline(Fuse({x - sums + Reshape(sums, {16, 1})})), StartsWith("refused by rows"));
  EXPECT_THAT(Outline(Fuse({sums + Slice(sums, 0, 15, 16, -1)})),
              HasSubstr("outside the row that computes it"));
  EXPECT_THAT(Outline(Fuse({Gather(sums, b.Input("ids", kI32, {16}), 0)})),
              StartsWith("refused by rows"));
}

TEST(Group, ColumnSumsCrossTheRowsOnlyWhenAllowed) {
  Builder b;
  const Value x = b.Input("x", kF32, {8, 64});
  const Value rows = ReduceSum(x, {1});
  const Value columns = ReduceSum(x, {0});
  const std::vector<Value> stores = {rows, columns * 0.5};
  EXPECT_THAT(Outline(Fuse(stores)), HasSubstr("reduces across the rows"));
  EXPECT_EQ(Outline(Fuse(stores, {.allow_cross_row = true})),
            "8 rows: reduce 64, across 64, then store 1, finish 64");
  EXPECT_EQ(Outline(Fuse(stores, {.anchor = columns.id(), .allow_cross_row = true})),
            "64 rows: across 8, reduce 8, finish 8, then store 1");
}

TEST(Group, OnlyTheFinishingStepReadsAcrossRows) {
  Builder b;
  const Value x = b.Input("x", kF32, {8, 64});
  const Value rows = ReduceSum(x, {1});
  const Value columns = ReduceSum(x, {0});
  const Value joined = Concat({columns, b.Input("z", kF32, {64})}, 0);
  for (Value reader : {x - columns, ReduceSum(columns, {0}), Exp(Slice(columns, 0, 63, 64, -1)),
                       Exp(Slice(joined, 0, 100, 16)), Reduce(Combiner::kArgMax, x, {0})}) {
    EXPECT_THAT(Outline(Fuse({rows, reader}, {.allow_cross_row = true})),
                StartsWith("refused by rows"));
  }
}

TEST(Group, AValueIsComputedOnceForEachPositionThatReadsIt) {
  Builder b;
  Value x = b.Input("x", kF32, {8, 8});
  for (int i = 0; i < 30; ++i) x = x + x;
  EXPECT_EQ(Count(Fuse({x}), Term::kMap), 30);
  EXPECT_EQ(Count(Fuse({x + Transpose(x, {1, 0})}), Term::kMap), 61);
}

TEST(Group, EachPartOfAConcatIsLoadedUnderAGuard) {
  Builder b;
  const OrRefusal<Group> made =
      Fuse({Concat({b.Input("x", kF32, {3, 5}), b.Input("y", kF32, {3, 2})}, 1)});
  ASSERT_EQ(Count(made, Term::kLoad), 2);
  for (const Term& term : std::get<Group>(made).terms)
    EXPECT_EQ(term.guard != kNoTerm, term.kind == Term::kLoad);
}

TEST(Group, OperandsCountOnlyTheElementsThatAreUsed) {
  Builder b;
  const Value slice = Slice(b.Input("x", kF16, {10, 64}), 0, 2, 3);
  const Value y = Cast(slice, kF32) + b.Input("bias", kF32, {64});
  const Group group = std::get<Group>(Fuse({y}));
  const auto bytes = [](int64_t count) { return ::testing::Field(&Operand::bytes, count); };
  EXPECT_THAT(group.inputs, ElementsAre(bytes(3 * 64 * 2), bytes(64 * 4)));
  EXPECT_THAT(group.outputs, ElementsAre(bytes(3 * 64 * 4)));
}

TEST(Group, MembersThatNoStoreNeedsAreDropped) {
  Builder b;
  const Value x = b.Input("x", kF32, {8});
  Log(x);
  const Value y = Exp(x);
  EXPECT_THAT(std::get<Group>(Fuse({y})).members, ElementsAre(y.id()));
}

TEST(Group, TooManyTermsAreRefused) {
  Builder b;
  Value x = b.Input("x", kF32, {int64_t{1} << 30});
  for (int64_t half = int64_t{1} << 29; half > 4; half /= 2)
    x = Slice(x, 0, 0, half) + Slice(x, 0, half, half);
  EXPECT_THAT(Outline(Fuse({x})), HasSubstr("values per element"));
}

TEST(Group, TooManyOperandsAreRefused) {
  Builder b;
  Value sum = b.Input("x", kF32, {8});
  for (int i = 0; i < kMaxOperands; ++i) sum = sum + b.Input(absl::StrCat("x", i), kF32, {8});
  EXPECT_THAT(Outline(Fuse({sum})), HasSubstr("tensors"));
}

TEST(Group, TooManyPassesAreRefused) {
  Builder b;
  Value x = b.Input("x", kF32, {8, 64});
  for (int i = 0; i < kMaxPasses; ++i) x = x - ReduceMax(x, {1}, kKeepDims);
  EXPECT_THAT(Outline(Fuse({x})), HasSubstr("pass over each row"));
}

TEST(Pattern, AViewsKindFollowsWhatItDoesToElements) {
  Builder b;
  const Value x = b.Input("x", kF32, {4, 1, 6});
  const auto kind = [&](Value value) { return Name(KindOf(b.graph(), value.id())); };
  EXPECT_EQ(kind(Transpose(x, {1, 0, 2})), "elementwise");
  EXPECT_EQ(kind(Reshape(x, {24})), "elementwise");
  EXPECT_EQ(kind(BroadcastTo(x, {4, 5, 6})), "broadcast");
  EXPECT_EQ(kind(Transpose(x, {2, 1, 0})), "injective");
  EXPECT_EQ(kind(Slice(x, 0, 0, 3)), "injective");
  EXPECT_EQ(kind(Slice(x, 2, 5, 6, -1)), "injective");
  EXPECT_EQ(kind(ReduceSum(x, {0})), "reduction");
}

}  // namespace
}  // namespace cinn_like
