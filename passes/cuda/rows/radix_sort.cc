#include "passes/cuda/rows/radix_sort.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/cuda/rows/rows.h"
#include "passes/cuda/times.h"

namespace cinn_like::cuda {
namespace {

// A warp scans whole multiples of 32 digits, and a block has a thread for each.
constexpr int kFewestDigitBits = 5;
constexpr int kMostDigitBits = 8;

// As the simulator counts them in ordering.cuh. For each key in a pass, and for each bit of its
// digit; for each count that a thread reads from the table; and for each pass, and each 32 digits.
constexpr double kKeyInstructions = 48;
constexpr double kBitInstructions = 11;
constexpr double kTableInstructions = 11;
constexpr double kPassInstructions = 50;
constexpr double kScanInstructions = 35;
// The loads that a thread has in flight there.
constexpr double kInFlight = 8;

// A rank's digits are equally wide, and as few as can be.
struct RankDigits {
  explicit RankDigits(const Stage& stage) {
    const int most_bits = std::clamp<int>(std::bit_width<uint64_t>(stage.most_rank.range().max), 1,
                                          64 - stage.rank_place);
    if (stage.most_rank.is_constant()) {
      bits = std::max(static_cast<int>(DivideUp(most_bits, DivideUp(most_bits, kMostDigitBits))),
                      kFewestDigitBits);
    }
    for (int place = bits; place < most_bits; place += bits)
      passes = passes + Min(stage.most_rank / (int64_t{1} << place), 1);
  }

  int values() const { return 1 << bits; }
  // In a block's shared memory.
  int counts(int threads) const { return (threads / Gpu::kWarpSize + 2) * values(); }

  int bits = kMostDigitBits;
  Expr passes = 1;
};

}  // namespace

bool SortsByDigits(const Stage& stage, const RowSchedule& schedule) {
  if (stage.kind != Stage::kSort || stage.rank_place == 0 || schedule.rows.threads > 1 ||
      schedule.inner.threads < 1 << kMostDigitBits)
    return false;
  const int64_t length = Typical(stage.length);
  const int64_t tile = int64_t{kKeysPerThread} * schedule.inner.threads;
  if (length <= tile || Typical(stage.least) <= std::min(length / 8, tile)) return false;
  // A pass moves each key three times. Merges do so twice for the tiles, and twice for each
  // doubling.
  const int doublings = std::bit_width<uint64_t>((length - 1) / tile);
  return 3 * Typical(RankDigits(stage).passes) < 2 + 2 * doublings;
}

RadixSortCost::RadixSortCost(const Stage& stage, const RowSchedule& schedule) {
  const RankDigits digits(stage);
  const double passes = TypicalCount(digits.passes);
  const int threads = schedule.inner.threads;
  const int64_t blocks = schedule.inner.blocks;
  const auto keys = static_cast<double>(DivideUp(Typical(stage.length), blocks * threads));
  const auto counts = static_cast<double>(DivideUp(blocks * digits.values(), threads));
  instructions = passes * (keys * (kKeyInstructions + kBitInstructions * digits.bits) +
                           counts * kTableInstructions + kPassInstructions +
                           kScanInstructions * digits.values() / Gpu::kWarpSize);
  // The keys are written before the first pass, and read after the last. A pass reads each twice,
  // and its store takes a sector to itself, which L2 fills. Each block reads the whole table.
  constexpr double kKeyBytes = sizeof(uint64_t);
  const double length = TypicalCount(stage.length);
  const auto table = static_cast<double>(blocks * digits.values() * int64_t{sizeof(uint32_t)});
  workspace_bytes = 2 * kKeyBytes * length;
  memory_bytes = kKeyBytes * length * (2 + 3 * passes);
  cache_bytes = memory_bytes + passes * ((kSectorBytes - kKeyBytes) * length +
                                         table * static_cast<double>(blocks));
  // It waits for its first keys twice and for the table, and all the blocks meet twice.
  const double meeting = blocks > 1 ? kGridBarrier : kBlockReduce;
  stall = meeting + passes * (2 * meeting + 2 * kBlockReduce +
                              (2 + std::ceil(counts / kInFlight)) * kCacheLatency);
  shared_bytes = digits.counts(threads) * int64_t{sizeof(uint32_t)};
}

KeyRow SortByDigits(kir::Builder& b, const Stage& stage, const ThreadLayout& layout,
                    const KeyBanks& banks, Expr row, Expr rows) {
  const RankDigits digits(stage);
  const int threads = layout.inner_axis.threads;
  const Expr blocks = layout.grid.inner;
  const int counts = b.Allocate(kir::Buffer::kShared, kU32, digits.counts(threads));
  const int table = b.Allocate(kir::Buffer::kWorkspace, kU32, rows * blocks * digits.values());
  const auto start_of = [&](Expr bank) {
    return b.Address(banks.row.buffer, banks.Bank(bank).first);
  };
  Repeat(b, "pass", 0, digits.passes, {}, [&](Expr pass) {
    absl::InlinedVector<kir::Id, 3> operands = {start_of(pass % 2), b.Address(counts, 0),
                                                b.Address(table, row * blocks * digits.values())};
    for (Expr size : {stage.rank_place + pass * digits.bits, stage.length, layout.inner_block,
                      blocks, Expr(threads)})
      operands.push_back(b.IndexValue(size));
    b.Do(kir::Opcode::kCountDigits, operands, digits.bits);
    layout.Meet(b);
    operands.insert(operands.begin(), start_of(1 - pass % 2));
    b.Do(kir::Opcode::kPlaceKeys, operands, digits.bits);
    layout.Meet(b);
  });
  return banks.Bank(digits.passes % 2);
}

}  // namespace cinn_like::cuda
