#include <gmock/gmock.h>

#include <filesystem>

#include "cinn_like/compile.h"
#include "hlir/ops.h"
#include "runtime/program/program.h"
#include "runtime/sim/simulator.h"

namespace cinn_like {
namespace {

// A card that likes blocks of one size, whatever the cost model thinks.
class OpinionatedCard : public Simulator {
 public:
  explicit OpinionatedCard(int favourite) : Simulator(H100()), favourite_(favourite) {}

  absl::StatusOr<double> Time(absl::Span<const KernelLaunch> launches) override {
    ++timings;
    elements = launches[0].arguments[0].extent / 4;
    RETURN_IF_ERROR(Launch(launches));
    return launches[0].block.x == favourite_ ? 1.0 : 2.0;
  }

  int timings = 0;
  int64_t elements = 0;

 private:
  int favourite_;
};

class Tuning : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(cache_); }

  int Threads(bool tune, Driver* device, Expr elements = 1 << 16) const {
    Builder b;
    b.Output("y", Exp(b.Input("x", kF32, {elements})));
    const CompileOptions options{.cache_dir = cache_, .tune = tune, .tuning_device = device};
    return Compile(b.Build().value(), options).value().code.steps(0).variants(0).threads();
  }

  const std::string cache_ = absl::StrCat(::testing::TempDir(), "cinn_like_tuning_", getpid());
};

TEST_F(Tuning, TheFastestScheduleWinsAndIsRemembered) {
  ASSERT_EQ(Threads(/*tune=*/true, nullptr), 128);
  OpinionatedCard card(256);
  EXPECT_EQ(Threads(/*tune=*/true, &card), 256);
  EXPECT_GT(card.timings, 1);

  OpinionatedCard later(128);
  EXPECT_EQ(Threads(/*tune=*/true, &later), 256);
  EXPECT_EQ(later.timings, 0);
  EXPECT_EQ(Threads(/*tune=*/true, nullptr), 256);
}

TEST_F(Tuning, OpenSizesAreTimedAtTheirTypicalOnes) {
  const Expr elements = Expr::Symbol("n", {0, kMaxElements}, 1, 1 << 16);
  ASSERT_EQ(Threads(/*tune=*/true, nullptr, elements), 128);
  OpinionatedCard card(256);
  EXPECT_EQ(Threads(/*tune=*/true, &card, elements), 256);
  EXPECT_EQ(card.elements, 1 << 16);
}

TEST_F(Tuning, WithoutItTheCacheDoesNotChangeTheChoice) {
  OpinionatedCard card(256);
  ASSERT_EQ(Threads(/*tune=*/true, &card), 256);
  EXPECT_EQ(Threads(/*tune=*/false, nullptr), 128);
}

}  // namespace
}  // namespace cinn_like
