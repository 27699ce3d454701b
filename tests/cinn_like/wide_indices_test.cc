// Offsets beyond 2^31. The large tensors are allocated but hardly touched, so they cost no memory.
#include "absl/cleanup/cleanup.h"
#include "hlir/reference/evaluate.h"
#include "proto/program.pb.h"
#include "runtime/executor/executor.h"
#include "runtime/sim/simulator.h"
#include "tests/cinn_like/kernel_harness.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::Gt;
using ::testing::Lt;

TEST(WideIndices, TheLargestTensorsGetGridsThatCanBeLaunched) {
  constexpr int64_t kLong = kMaxElements / 16;
  const std::vector<std::function<Value(Value)>> computations = {
      [](Value x) { return -x; }, [](Value x) { return Transpose(x, {1, 0}); },
      [](Value x) { return ReduceSum(x, {0}); }, [](Value x) { return Softmax(x, 1); }};
  for (const Shape& shape : {Shape{kLong, 16}, Shape{16, kLong}}) {
    for (const auto& compute : computations) {
      Builder b;
      b.Output("y", compute(b.Input("x", kF32, shape)));
      const Outcome outcome = CompileOnly(b);
      ASSERT_THAT(outcome.status, Succeeds()) << ToString(b.graph());
      for (const proto::Step& step : outcome.program->steps()) {
        EXPECT_THAT(step.variants(0).blocks().constant(), AllOf(Gt(0), Lt(int64_t{1} << 31)))
            << ToString(b.graph());
      }
    }
  }
}

// Runs the first and last blocks of a graph without inputs, and checks its output's last elements.
void ExpectTail(const Builder& b, const std::function<int64_t(int64_t position)>& expected) {
  constexpr int64_t kTail = 2;
  const Outcome outcome = CompileOnly(b, {.target = H100()});
  ASSERT_THAT(outcome, IsOneKernel());
  Simulator simulator(H100(), {.sample_blocks = 4});
  const auto executor = Executor::Create(*outcome.runnable, &simulator).value();
  ASSERT_THAT(executor->Launch({}), Succeeds());
  const TensorSpec& spec = executor->outputs()[0];
  Tensor tail(spec.dtype, {kTail});
  const int64_t offset = spec.byte_size() - tail.byte_size();
  const DeviceAddress address = executor->output_address(0) + offset;
  EXPECT_THAT(simulator.DefinedBytes(address, tail.byte_size()).value(), ::testing::Each(true));
  ASSERT_THAT(simulator.Download(tail.data(), address, tail.byte_size()), Succeeds());
  for (int64_t i = 0; i < kTail; ++i)
    EXPECT_EQ(tail.Get(i).ToInt(), expected(offset / SizeOf(spec.dtype) + i));
}

TEST(WideIndices, StoresReachPastTwoToThe31) {
  Builder b;
  const Value positions = b.Iota((int64_t{1} << 31) + 4096);
  b.Output("y", Cast(Map(ScalarOp::kRem, {positions, ScalarLike(positions, 251)}), kU8));
  ExpectTail(b, [](int64_t position) { return position % 251; });
}

TEST(WideIndices, ASmallResultMayReadPositionsPastTwoToThe32) {
  constexpr int64_t kRows = int64_t{1} << 20;
  constexpr int64_t kLength = 5003;
  Builder b;
  const Value turned = Transpose(Reshape(b.Iota(kRows * kLength), {kLength, kRows}), {1, 0});
  b.Output("y", ReduceSum(turned, {1}));
  ExpectTail(b, [](int64_t row) { return row * kLength + kLength * (kLength - 1) / 2 * kRows; });
}

TEST(WideIndices, ABroadcastIsDividedIn64Bits) {
  constexpr int64_t kRows = 1000003;
  constexpr int64_t kLength = 4999;
  Builder b;
  const Value copies = BroadcastTo(b.Iota(kRows), {kLength, kRows});
  b.Output("y", ReduceMax(Reshape(copies, {kRows, kLength}), {1}) -
                    Reduce(Combiner::kMin, Reshape(copies, {kRows, kLength}), {1}) + b.Iota(kRows));
  ExpectTail(b, [](int64_t row) { return kLength - 1 + row; });
}

struct Table {
  const char* name;
  DType dtype;
  int64_t rows;
};

class OnlyATableIsLarge : public ::testing::TestWithParam<Table> {
 protected:
  static constexpr int64_t kWidth = 1032;
  static constexpr int64_t kTaken = 8;

  // Runs `use` on the table's first and last rows, and compares it with a table of just those.
  static void ExpectAsIfSmall(Expr rows, const std::function<Value(Value table, Value ids)>& use) {
    const auto [name, dtype, count] = GetParam();
    const auto build = [&, dtype = dtype](Builder& b, Expr extent) {
      const Value table = b.Input("table", dtype, {extent, kWidth});
      b.Output("y", use(table, b.Input("ids", kI32, {kTaken})));
    };
    const Tensor ends = RandomIntegers(dtype, {2 * kTaken, kWidth}, 0, 3);
    const auto ids = [](double last) {
      return Tensor::FromDoubles(kI32, {kTaken}, {last, 0, -1, 3, -kTaken, last - 2, 7, last});
    };
    Builder small, large;
    build(small, 2 * kTaken);
    build(large, rows);
    const Tensor expected =
        Evaluate(small.graph(), {{"table", ends}, {"ids", ids(2 * kTaken - 1)}})->at(0).tensor;

    const Outcome outcome = CompileOnly(large);
    ASSERT_THAT(outcome.status, Succeeds());
    const std::shared_ptr<Driver> driver = OpenTestDevice(TestGpu());
    const auto executor = Executor::Create(*outcome.runnable, driver.get()).value();
    const int64_t bytes = count * kWidth * SizeOf(dtype), half = ends.byte_size() / 2;
    const DeviceAddress table = driver->Allocate(bytes).value();
    const absl::Cleanup free = [&] { driver->Free(table); };
    ASSERT_THAT(driver->Upload(table, ends.data(), half), Succeeds());
    ASSERT_THAT(driver->Upload(table + bytes - half, ends.data() + half, half), Succeeds());
    Tensor given = ids(static_cast<double>(count - 1)), actual(expected.dtype(), expected.shape());
    const std::vector<int64_t> shape = {count, kWidth};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const TensorView on_device{dtype, shape, reinterpret_cast<void*>(table)};
    const auto on_host = [](Tensor& tensor) {
      return TensorView{tensor.dtype(), tensor.shape(), tensor.data(), /*on_host=*/true};
    };
    ASSERT_THAT(executor->RunOn({on_device, on_host(given)}, {on_host(actual)}, nullptr),
                Succeeds());
    EXPECT_EQ(actual, expected);
  }
};

TEST_P(OnlyATableIsLarge, AGatherReachesItsLastRows) {
  ExpectAsIfSmall(GetParam().rows, [](Value table, Value ids) { return Gather(table, ids, 0); });
}

TEST_P(OnlyATableIsLarge, SoDoesAProgramThatWasPlannedForFewRows) {
  ExpectAsIfSmall(Expr::Symbol("rows", {0, kMaxElements}, 1, /*hint=*/100),
                  [](Value table, Value ids) { return ReduceSum(Gather(table, ids, 0), {1}); });
}

TEST_P(OnlyATableIsLarge, ADotReadsItsOperandsFromTheFarEnd) {
  ExpectAsIfSmall(GetParam().rows, [](Value table, Value ids) {
    const Value last = Slice(table, 0, table.shape()[0] - kTaken, kTaken);
    return MatMul(Gather(table, ids, 0), Transpose(last, {1, 0}));
  });
}

INSTANTIATE_TEST_SUITE_P(WideIndices, OnlyATableIsLarge,
                         ::testing::Values(Table{"BytesPast31Bits", kF32, 600000},
                                           Table{"ElementsPast31Bits", kF16, 2100000},
                                           Table{"ElementsPast32Bits", kU8, 4200000}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace cinn_like
