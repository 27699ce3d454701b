#include <gmock/gmock.h>

#include <set>

#include "runtime/system/temporary_folder.h"
#include "tests/cinn_like/random/fenced_memory.h"
#include "tests/cinn_like/random/shrink.h"
#include "tests/cinn_like/random/trial.h"

namespace cinn_like::random {
namespace {

bool HasScan(const Case& tried) {
  return std::ranges::any_of(tried.graph.nodes(),
                             [](const Node& node) { return node.Is<op::Scan>(); });
}

Case First(bool (*suits)(const Case&)) {
  for (uint64_t seed = 0;; ++seed) {
    if (Case made = RandomCase(seed, /*halvings=*/4); suits(made)) return made;
  }
}

TEST(RandomCases, HaveEveryPrimitiveScalarOpAndType) {
  std::set<size_t> primitives;
  std::set<ScalarOp> ops;
  std::set<DType> types;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const Case made = RandomCase(seed, /*halvings=*/8);
    for (const Node& node : made.graph.nodes()) {
      primitives.insert(node.op.index());
      types.insert(node.type.dtype);
      if (const auto* map = node.As<op::Map>()) ops.insert(map->op);
    }
  }
  EXPECT_EQ(primitives.size(), std::variant_size_v<Op>);
  EXPECT_EQ(ops.size(), ScalarOps().size());
  EXPECT_EQ(types.size(), kAllDTypes.size());
}

TEST(RandomCases, ShrinkToTheOpAtFault) {
  const Case shrunk = Shrink(
      First([](const Case& made) { return HasScan(made) && made.graph.size() > 20; }), HasScan);
  EXPECT_EQ(shrunk.graph.size(), 2) << ToString(shrunk.graph);
  ASSERT_EQ(shrunk.runs.size(), 1);
  EXPECT_TRUE(AnswersTo(shrunk)[0].ok());
}

TEST(RandomCases, ReadBackAsTheyWereWritten) {
  const Case open = First([](const Case& made) { return !made.runs[0].sizes.empty(); });
  const TemporaryFolder folder = TemporaryFolder::Make().value();
  ASSERT_TRUE(WriteCase(open, folder.PathOf("case")).ok());
  const absl::StatusOr<Case> read = ReadCase(folder.PathOf("case"));
  ASSERT_TRUE(read.ok()) << read.status();
  EXPECT_TRUE(StructurallyEqual(read->graph, open.graph));
  ASSERT_EQ(read->runs.size(), open.runs.size());
  EXPECT_EQ(read->runs.back().sizes, open.runs.back().sizes);
  EXPECT_EQ(AnswersTo(*read)[0]->back().tensor, AnswersTo(open)[0]->back().tensor);
}

TEST(FencedMemory, ShowsAWriteBeyondEitherEnd) {
  const FencedMemory memory(20, FencedMemory::kFenceAfter);
  std::fill_n(memory.data(), 20, 0);
  EXPECT_TRUE(memory.IsIntactAround());
  memory.data()[-1] = 0;
  EXPECT_FALSE(memory.IsIntactAround());
  EXPECT_DEATH(memory.data()[32] = 0, "");
}

}  // namespace
}  // namespace cinn_like::random
