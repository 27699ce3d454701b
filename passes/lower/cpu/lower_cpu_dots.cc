#include "passes/lower/cpu/lower_cpu_dots.h"

#include <glog/logging.h>

#include "passes/lower/axis_point.h"

namespace cinn_like {

// One result at a time.
void LowerCpuDots(LoweringContext& context, const Group& group, const Schedule& /*schedule*/) {
  kir::Builder& b = context.builder;
  const DotShape& shape = *group.dot;
  CHECK(shape.op.left == op::Dot::kAsGiven);
  b.Parallel("result", shape.batch * shape.m * shape.n, [&](Expr result) {
    const auto at = [&](Expr k) {
      return AxisPoint(context, group,
                       {{shape.batch_index(), shape.batch, result / shape.n / shape.m},
                        {shape.m_index(), shape.m, result / shape.n % shape.m},
                        {shape.n_index(), shape.n, result % shape.n},
                        {shape.k_index(), k == 0 ? 1 : shape.k, k}});
    };
    AxisPoint point = at(0);
    for (int i = 0; i < group.stages.size(); ++i) {
      const Stage& stage = group.stages[i];
      if (stage.kind == Stage::kStore) {
        point.Store(stage);
        continue;
      }
      const DType type = ComputeType(group.terms[stage.right].dtype);
      kir::Id sum = b.Constant(type, 0);
      b.For({"k", 0, shape.k}, {&sum}, [&](Expr k) {
        AxisPoint step = at(k);
        sum = b.Apply(
            ScalarOp::kAdd,
            {sum, b.Apply(ScalarOp::kMul, {step.Value(stage.value), step.Value(stage.right)})});
      });
      point.SetResult(i, sum);
    }
  });
}

}  // namespace cinn_like
