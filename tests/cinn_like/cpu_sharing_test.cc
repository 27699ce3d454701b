// A CPU's code stays small however many parts a concat has, or layers a model.
#include <unistd.h>

#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/cpu/cpu_driver.h"
#include "runtime/program/program.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

// A dense block's layer: the parts side by side on axis 1, scaled by the channel.
Value Joined(Builder& b, Shape shape, const std::vector<int64_t>& widths,
             const std::string& name = "") {
  std::vector<Value> parts;
  for (int64_t width : widths) {
    shape[1] = width;
    parts.push_back(b.Input(absl::StrCat(name, "x", parts.size()), kF32, shape));
  }
  const Value all = Concat(parts, 1);
  Shape channels(shape.size() - 1, 1);
  channels[0] = all.shape()[1];
  return Max(all * b.Input(name + "scale", kF32, channels), ScalarLike(all, 0));
}

std::vector<int64_t> Widths(int64_t first, int count, int64_t others) {
  std::vector<int64_t> widths(count, others);
  widths[0] = first;
  return widths;
}

size_t CodeSize(const Outcome& outcome) {
  const std::string& source = outcome.program->kernels(0).source();
  return source.size() - source.rfind("extern \"C\"");
}

TEST(CpuSharing, AConcatsCodeDoesNotGrowWithItsParts) {
  // Tasks of whole rows, tasks that split them, and pixels with their channels last.
  for (const Shape& shape : {Shape{3, 0, 7, 7}, Shape{1, 0, 45, 45}, Shape{500, 0}}) {
    std::vector<size_t> sizes;
    for (const int count : {10, 41}) {
      Builder b;
      b.Output("y", Joined(b, shape, Widths(24, count, 16)));
      const Outcome outcome = Execute(b, {.target = HostCpu()});
      ASSERT_THAT(outcome, MatchesReferenceExactly());
      sizes.push_back(CodeSize(outcome));
    }
    EXPECT_LT(sizes[1], sizes[0] * 5 / 4);
  }
}

// Simplify makes a concat of concats of so many.
TEST(CpuSharing, HundredsOfPartsAreStillOneLoop) {
  for (const int count : {70, 200}) {
    Builder b;
    b.Output("y", Joined(b, {500, 0}, Widths(16, count, 16)));
    const Outcome outcome = Execute(b, {.target = HostCpu()});
    ASSERT_THAT(outcome, MatchesReference());
    ASSERT_EQ(outcome.plan.launches.size(), 1);
    EXPECT_EQ(outcome.plan.launches[0][0].group.stages.size(), count);
    EXPECT_LT(CodeSize(outcome), 2000);
  }
}

TEST(CpuSharing, PartsMayComeInAnyOrderAndTwice) {
  Builder b;
  std::vector<Value> x;
  x.reserve(6);
  for (int i = 0; i < 6; ++i) x.push_back(b.Input(absl::StrCat("x", i), kF16, {5, 19}));
  b.Output(
      "y",
      -Concat({x[0], x[1], x[2], x[3], x[4], x[5], x[4], x[3], x[2], x[2], x[2], x[2], x[0]}, 1));
  EXPECT_THAT(Execute(b, {.target = HostCpu()}), MatchesReferenceExactly());
}

TEST(CpuSharing, PartsMayHaveOpenSizes) {
  Builder b;
  const auto open = [](const char* name) { return Expr::Symbol(name, {0, kMaxElements}); };
  b.Output("y", Joined(b, {open("n"), 0, open("length")}, Widths(5, 12, 3)));
  OpenProgram program(b.Build().value(), {.target = HostCpu()});
  for (const auto& [n, length] : {std::pair(1, 3), {3, 3}, {2, 9001}, {0, 4}, {2, 0}})
    EXPECT_THAT(program.RunAt({{"n", n}, {"length", length}}), MatchesReferenceExactly());
}

TEST(CpuSharing, ConcatsOfMoreAndMorePartsShareAKernel) {
  Builder b;
  for (const int count : {10, 12, 14, 16})
    b.Output(absl::StrCat("y", count),
             Joined(b, {1, 0, 14, 14}, Widths(64, count, 32), absl::StrCat("of", count)));
  const Outcome outcome = Execute(b, {.target = HostCpu()});
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_EQ(outcome.plan.launches.size(), 4);
  EXPECT_LE(outcome.program->kernels_size(), 2);
}

TEST(CpuSharing, MatmulsOfSeveralDepthsShareAKernel) {
  Builder b;
  for (const int64_t depth : {48, 64, 80, 96}) {
    b.Output(absl::StrCat("y", depth),
             MatMul(b.Input(absl::StrCat("a", depth), kF32, {24, depth}),
                    b.Input(absl::StrCat("b", depth), kF32, {depth, 64})));
  }
  const Outcome outcome = Execute(b, {.target = HostCpu()});
  ASSERT_THAT(outcome, MatchesReference());
  EXPECT_EQ(outcome.plan.launches.size(), 4);
  EXPECT_EQ(outcome.program->kernels_size(), 1);
}

TEST(CpuSharing, GathersShareAKernelAndStillNameTheirOwnFault) {
  Builder b;
  NamedTensors inputs;
  for (const int width : {2560, 3072, 5120}) {
    const std::string name = absl::StrCat("i", width);
    const Value table = b.Input(absl::StrCat("x", width), kF32, {5, width});
    b.Output(absl::StrCat("y", width), Gather(table, b.Input(name, kI64, {60}), 0));
    inputs.push_back({name, RandomIntegers(kI64, {60}, 0, 4)});
  }
  const Outcome outcome = Execute(b, {.target = HostCpu(), .inputs = inputs});
  ASSERT_THAT(outcome, MatchesReference());
  EXPECT_EQ(outcome.plan.launches.size(), 3);
  EXPECT_EQ(outcome.program->kernels_size(), 1);
  inputs[1].tensor = RandomIntegers(kI64, {60}, 6, 6);
  EXPECT_THAT(Execute(b, {.target = HostCpu(), .inputs = inputs}).status.message(),
              ::testing::HasSubstr("3072"));
}

TEST(CpuSharing, TuningLeavesTheProgramThatItsWinnersGiveLater) {
  Builder b;
  for (const int64_t rows : {256, 384, 640})
    b.Output(absl::StrCat("y", rows),
             Softmax(b.Input(absl::StrCat("x", rows), kF32, {rows, 512}), 1));
  const Graph graph = b.Build().value();
  const std::string cache = absl::StrCat(::testing::TempDir(), "cinn_like_sharing_", getpid());
  const auto tuned_on = [&](Driver* device) {
    return Compile(graph,
                   {.target = HostCpu(), .cache_dir = cache, .tune = true, .tuning_device = device})
        .value()
        .code;
  };
  const proto::Program timed = tuned_on(OpenCpuDriver().value().get());
  const proto::Program remembered = tuned_on(nullptr);
  std::filesystem::remove_all(cache);
  EXPECT_EQ(timed.kernels_size(), remembered.kernels_size());
  EXPECT_TRUE(timed.SerializeAsString() == remembered.SerializeAsString());
}

TEST(CpuSharing, AStrideThatSelectsTheLoadsStaysKnown) {
  Builder b;
  for (const int64_t step : {2, 3})
    b.Output(absl::StrCat("y", step),
             -Slice(b.Input(absl::StrCat("x", step), kF32, {4096 * step}), 0, 0, 4096, step));
  const Outcome outcome = Execute(b, {.target = HostCpu()});
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_EQ(outcome.program->kernels_size(), 2);
}

}  // namespace
}  // namespace cinn_like
