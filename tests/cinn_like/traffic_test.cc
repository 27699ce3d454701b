// What kernels do to memory, by the simulator's counters.
#include "proto/program.pb.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

struct Workload {
  std::string name;
  std::function<void(Builder&)> build;
  // The least shares of its large tensors' bytes that move 16 at a time, and of the sectors that
  // they fetch.
  double vectorized = 1;
  double sectors_used = 0.95;
};
void PrintTo(const Workload& workload, std::ostream* out) { *out << workload.name; }

std::vector<Workload> Workloads() {
  return {
      {"BiasGelu",
       [](Builder& b) {
         b.Output("y", Gelu(b.Input("x", kF16, {64, 1024}) + b.Input("bias", kF16, {1024})));
       }},
      {"LayerNorm",
       [](Builder& b) {
         b.Output("y", LayerNorm(b.Input("x", kF16, {128, 1024}), {-1}, 1e-5,
                                 b.Input("scale", kF16, {1024})));
       }},
      {"ShortSoftmax",
       [](Builder& b) { b.Output("y", Softmax(b.Input("x", kF16, {2048, 64}), -1)); }},
      {"OddSoftmax", [](Builder& b) { b.Output("y", Softmax(b.Input("x", kF16, {64, 4099}), -1)); },
       0.99, 0.9},
      {"LongSoftmax",
       [](Builder& b) { b.Output("y", Softmax(b.Input("x", kF16, {4, 65536}), -1)); }},
      {"ColumnSums",
       [](Builder& b) { b.Output("y", ReduceSum(b.Input("x", kF32, {2048, 128}), {0})); }},
      {"RowsAndColumns",
       [](Builder& b) {
         const Value y = Softmax(b.Input("x", kF32, {512, 512}), -1);
         b.Output("y", y);
         b.Output("columns", ReduceSum(y, {0}));
       }},
      {"Transpose",
       [](Builder& b) { b.Output("y", Transpose(b.Input("x", kF16, {256, 384}), {1, 0})); }},
      {"OddTranspose",
       [](Builder& b) { b.Output("y", Transpose(b.Input("x", kF32, {255, 383}), {1, 0})); }, 0,
       0.8},
  };
}

class Traffic : public ::testing::TestWithParam<Workload> {
 protected:
  void SetUp() override {
    Builder b;
    GetParam().build(b);
    outcome_ = Execute(b, {.target = SmallGpu(), .simulate = true});
    ASSERT_THAT(outcome_, ::testing::AllOf(MatchesReference(), IsOneKernel()));
  }

  Outcome outcome_;
};

TEST_P(Traffic, IsWhatTheReportSays) {
  const proto::Launch& launch = outcome_.program->steps(0).variants(0);
  int64_t bytes = 0;
  for (int i = 0; i < outcome_.counters[0].buffers.size(); ++i) {
    const proto::Argument::Space space = launch.arguments(i).space();
    // In a program of one launch the arena is workspace, which is written and then read.
    const int visits = space == proto::Argument::ARENA      ? 2
                       : space == proto::Argument::COUNTERS ? 0
                                                            : 1;
    bytes += visits * outcome_.counters[0].buffers[i].distinct_bytes;
  }
  EXPECT_EQ(outcome_.program->report().launches(0).bytes_moved(), bytes);
}

TEST_P(Traffic, MovesLargeTensorsOnceInWholeSectorsWithoutBankConflicts) {
  EXPECT_EQ(outcome_.counters[0].bank_conflicts, 0);
  for (const BufferTraffic& buffer : outcome_.counters[0].buffers) {
    if (buffer.size_bytes * 4 < outcome_.program->report().floor_bytes()) continue;
    SCOPED_TRACE(buffer.name);
    EXPECT_EQ(buffer.accessed_bytes, buffer.size_bytes);
    EXPECT_GE(buffer.vector_bytes, GetParam().vectorized * buffer.accessed_bytes);
    EXPECT_GE(buffer.sector_bytes_used, GetParam().sectors_used * 32 * buffer.sectors);
  }
}

INSTANTIATE_TEST_SUITE_P(Counted, Traffic, ::testing::ValuesIn(Workloads()),
                         ::testing::PrintToStringParamName());

TEST(StreamedTraffic, EachPassOverARowIsReported) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF32, {8, 65536}), -1));
  const Outcome outcome = Execute(b, {.target = WithoutClusters(SmallGpu()), .simulate = true});
  ASSERT_THAT(outcome,
              IsOneKernel(::testing::Field(&RowSchedule::residence, Residence::kStreamed)));
  const std::vector<BufferTraffic>& buffers = outcome.counters[0].buffers;
  EXPECT_EQ(buffers[0].accessed_bytes, 2 * buffers[0].size_bytes);
  EXPECT_EQ(outcome.program->report().launches(0).bytes_moved(),
            buffers[0].accessed_bytes + buffers[1].accessed_bytes);
}

}  // namespace
}  // namespace cinn_like
