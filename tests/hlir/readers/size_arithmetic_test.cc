#include "hlir/readers/onnx/size_arithmetic.h"

#include <gtest/gtest.h>

#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

TEST(SizeArithmetic, EverySpellingOfPaddingToAMultipleIsTheSame) {
  const Expr n = Expr::Symbol("n", {0, 1 << 30}) / 4;
  EXPECT_EQ(n + SizeRemainder(-n, 7), CeilDiv(n, 7) * 7);
  EXPECT_EQ(n + SizeRemainder(7 - SizeRemainder(n, 7), 7), CeilDiv(n, 7) * 7);
  EXPECT_EQ(-SizeQuotient(-n, 7), CeilDiv(n, 7));
  EXPECT_EQ(WithHalvesJoined(n + SizeRemainder(n, 2)), CeilDiv(n, 2) * 2);
}

TEST(SizeArithmetic, AScaledSizeIsTheFloorOfAFloat32Product) {
  const Expr n = Expr::Symbol("n", {0, 1 << 30});
  EXPECT_EQ(ScaledSize(n, 1.0F / 3), n / 3);
  SizeRequirements requirements;
  EXPECT_EQ(ScaledSize(n, 0.6F, &requirements), n * 3 / 5);
  for (float scale : {0.7F, 1.3F, 1.05F, 5.0F / 6, 7.0F / 3, 0.7071068F, 0.013F, 129.0F / 128}) {
    const Expr open = ScaledSize(n, scale);
    for (int64_t size = 0; size < 30'000; size += size < 400 ? 1 : 60) {
      const auto expected = static_cast<int64_t>(static_cast<float>(size) * scale);
      ASSERT_EQ(ScaledSize(size, scale), expected) << size << " by " << scale;
      ASSERT_EQ((Substitution{{n, size}}(open)), expected) << size << " by " << scale;
    }
  }
}

TEST(SizeArithmetic, ALargeScaledSizeIsRightOrBreaksARequirement) {
  const Expr n = Expr::Symbol("n", {0, 1 << 30});
  EXPECT_EQ(ScaledSize(400'001, 0.99F), 396'001);
  for (float scale : {0.99F, 0.8F, 1.0F / 3, 1.1F, 15.0F / 16, 3.0F, 0.7071068F}) {
    SizeRequirements requirements;
    const Expr checked = ScaledSize(n, scale, &requirements);
    const Expr unchecked = ScaledSize(n, scale);
    ASSERT_EQ(requirements.all().size(), 1);
    const int64_t most = (requirements.all()[0].slack + n).value();
    EXPECT_GT(most, 500'000);
    for (int64_t last : {int64_t{400'001}, most}) {
      for (int64_t size = last - 100; size <= last; ++size) {
        const auto expected = static_cast<int64_t>(static_cast<float>(size) * scale);
        Substitution sized{{n, size}};
        ASSERT_EQ(sized(checked), expected) << size << " by " << scale;
        ASSERT_EQ(sized(unchecked), expected) << size << " by " << scale;
      }
    }
  }
}

}  // namespace
}  // namespace cinn_like
