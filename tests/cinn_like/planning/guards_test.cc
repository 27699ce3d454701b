#include "passes/analysis/guards.h"

#include <gmock/gmock.h>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

// Rows of up to 7 floats are whole vectors only at 0 and 4, where h - 4 is not positive.
TEST(Guards, OneThatOnlyEmptyTensorsMeetIsLeftOut) {
  const Expr h = Expr::Symbol("h", {0, 7}, 1, /*hint=*/4);
  Builder b;
  const NodeId sum = ReduceSum(b.Input("x", kF32, {64, h}), {1}).id();
  Group group = std::get<Group>(MakeGroup(b.graph(), {.members = {sum}, .stores = {sum}}));
  ASSERT_TRUE(Guarded(group, {.aligned = true}).has_value());

  group.terms.push_back(
      {.kind = Term::kPosition, .dtype = kI64, .position = group.row() / (h - 4)});
  EXPECT_FALSE(Guarded(group, {.aligned = true}).has_value());
}

}  // namespace
}  // namespace cinn_like
