#include <gtest/gtest.h>

#include <future>
#include <vector>

#include "hlir/expr.h"

namespace cinn_like {
namespace {

TEST(ExprTable, ThreadsThatBuildTheSameExpressionsGetEqualOnes) {
  const auto build = [] {
    std::vector<Expr> made;
    for (int i = 2; i < 300; ++i) {
      const Expr n = Expr::Symbol("shared", {1, i}), index = Expr::Index("i", 1000 * i);
      made.push_back((index * n + i) / (n + 1) % i + index / i);
    }
    return made;
  };
  std::vector<std::future<std::vector<Expr>>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, build);
  const std::vector<Expr> own = build();
  for (auto& thread : threads) EXPECT_TRUE(thread.get() == own);
}

}  // namespace
}  // namespace cinn_like
