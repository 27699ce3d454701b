#include "runtime/sim/instructions/wgmma.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "runtime/sim/races/accessor.h"

namespace cinn_like::sim {
namespace {

constexpr int kScaleInput = 0;
constexpr int kBInput = 1;
constexpr int kAInput = 3;

// The end of one of a warpgroup's groups. They end in order, and for all four warps at once:
// in a cluster, CUTLASS lets one thread release a stage for its whole warpgroup.
Completion EndOfGroup(const Warp& warp, uint32_t group) {
  Block& block = warp.block();
  return {&block.cluster().channels().Get(&block.warpgroups(), WarpgroupOf(warp)), group};
}

// What a matrix descriptor says about an operand in shared memory.
class SharedOperand {
 public:
  SharedOperand(uint64_t descriptor, bool transposed)
      : start_(Field(descriptor, 0)),
        leading_(Field(descriptor, 16)),
        stride_(Field(descriptor, 32)),
        span_(std::array{kChunkBytes, 128, 64, 32}[descriptor >> 62]),
        transposed_(transposed) {}

  bool transposed() const { return transposed_; }

  // The address of a row of the 8x8 matrix that is number `outer` along M or N, and `inner` along
  // K.
  uint32_t Address(uint32_t outer, uint32_t inner, uint32_t row) const {
    const uint32_t chunks = span_ / kChunkBytes;
    uint32_t matrix = 0;
    if (span_ == kChunkBytes) {
      matrix = outer * stride_ + inner * leading_;
    } else if (transposed_) {
      matrix = outer % chunks * kChunkBytes + outer / chunks * leading_ + inner * stride_;
    } else {
      matrix = outer * stride_ + inner * kChunkBytes;
    }
    return Swizzled(start_ + matrix + row * span_, span_);
  }

 private:
  static uint32_t Field(uint64_t descriptor, int shift) {
    return (descriptor >> shift & 0x3fff) * kChunkBytes;
  }

  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  uint32_t span_;
  bool transposed_;
};

// One instruction of one warpgroup. Its methods return false or nothing after a fault.
class Product {
 public:
  Product(const Op& op, Warp& last)
      : op_(op),
        form_(std::bit_cast<WgmmaForm>(op.immediate)),
        block_(last.block()),
        warpgroup_(WarpgroupOf(last)),
        group_(last.wgmma().committed + 1),
        id_(block_.async_shadow().Add({AsyncAccess::kWgmma, op.line, EndOfGroup(last, group_)})) {}

  void Run() {
    const std::optional<uint32_t> scale = Uniform(kScaleInput);
    const std::optional<SharedOperand> b = Describe(kBInput, form_.b_transposed);
    std::array<std::optional<LeftTile>, kWarpsPerGroup> left;
    for (int i = 0; i < kWarpsPerGroup; ++i) {
      if (!scale || !b || !CheckRegisters(warp(i)) || !LoadLeft(i, left[i])) return;
    }
    static const Word kZero;
    for (uint32_t panel = 0; panel * kFragmentRows < form_.columns; ++panel) {
      std::array<Word, 2> halves;
      if (!Load(*b, panel, 0, halves[0]) || !Load(*b, panel, 1, halves[1])) return;
      const RightTile right(form_.right, {halves.data(), &halves[1]});
      for (int i = 0; i < kWarpsPerGroup; ++i) {
        Warp& owner = warp(i);
        std::array<Word*, 4> sums;
        std::array<const Word*, 4> addends;
        for (int word = 0; word < 4; ++word) {
          sums[word] = &owner.Write(op_.outputs[4 * panel + word]);
          addends[word] = (*scale & 1) != 0 ? sums[word] : &kZero;
        }
        MultiplyAdd(*left[i], right, addends, sums);
        for (Word* sum : sums) sum->origin = {group_, static_cast<uint16_t>(form_.columns)};
      }
    }
    LaunchCounters& counters = block_.cluster().counters();
    ++counters.wgmma_instructions;
    counters.tensor_multiply_adds += int64_t{64} * form_.columns * 16;
  }

 private:
  Warp& warp(int i) const { return block_.warps()[warpgroup_ * kWarpsPerGroup + i]; }

  template <typename... Parts>
  bool Fail(Warp& culprit, const Parts&... parts) const {
    culprit.Fail(op_, 0, absl::StrCat(parts...));
    return false;
  }

  std::optional<uint32_t> Uniform(int input) const {
    const uint32_t value = warp(0).Read(op_.inputs[input]).lanes[0];
    const uint32_t bits = input == kScaleInput ? 1 : ~0U;
    for (int i = 0; i < kWarpsPerGroup; ++i) {
      const Word& word = warp(i).ReadDefined(op_, op_.inputs[input], kAllLanes, "steers a wgmma");
      if (LanesWhere([&](int lane) { return ((word.lanes[lane] ^ value) & bits) != 0; }) == 0)
        continue;
      Fail(warp(i), "divergent warpgroup: its threads give wgmma different descriptors or scales");
      return std::nullopt;
    }
    return value;
  }

  std::optional<SharedOperand> Describe(int input, bool transposed) const {
    const std::optional<uint32_t> low = Uniform(input);
    const std::optional<uint32_t> high = Uniform(input + 1);
    if (!low || !high) return std::nullopt;
    const uint64_t descriptor = uint64_t{*high} << 32 | *low;
    if ((descriptor >> 49 & 7) == 0) return SharedOperand(descriptor, transposed);
    Fail(warp(0), "a matrix descriptor with a base offset is not simulated");
    return std::nullopt;
  }

  bool CheckRegisters(Warp& owner) const {
    WgmmaGroups& groups = owner.wgmma();
    if (groups.committed + 1 != group_)
      return Fail(owner,
                  "divergent warpgroup: its warps have committed different numbers of groups");
    if (!groups.fenced) return Fail(owner, "no wgmma.fence precedes the first wgmma");
    const size_t first_sum = op_.inputs.size() - op_.outputs.size();
    for (size_t input = form_.a_in_registers ? kAInput : first_sum; input < op_.inputs.size();
         ++input) {
      const Origin& origin = owner.Read(op_.inputs[input]).origin;
      if (origin.unfenced) {
        return Fail(owner, "no wgmma.fence lies between this wgmma and the last write to ",
                    input < first_sum ? "a register of its A" : "an accumulator");
      }
      if (origin.group > groups.retired && (input < first_sum || origin.columns != form_.columns))
        return Fail(owner, "an accumulator is used before the wgmma.wait_group that retires it");
    }
    groups.issued = group_;
    return true;
  }

  bool LoadLeft(int i, std::optional<LeftTile>& tile) {
    std::array<const Word*, 4> quarters;
    std::array<Word, 4> loaded;
    if (form_.a_in_registers) {
      for (int quarter = 0; quarter < 4; ++quarter) {
        const Slot slot = op_.inputs[kAInput + quarter];
        quarters[quarter] = &warp(i).Read(slot);
        if (slot >= 0) warp(i).Write(slot).read_by_group = group_;
      }
    } else {
      if (!a_) a_ = Describe(kAInput, form_.a_transposed);
      for (int quarter = 0; quarter < 4; ++quarter) {
        if (!a_ || !Load(*a_, 2 * i + quarter % 2, quarter / 2, loaded[quarter])) return false;
        quarters[quarter] = &loaded[quarter];
      }
    }
    tile.emplace(form_.element, quarters);
    return true;
  }

  bool Load(const SharedOperand& operand, uint32_t outer, uint32_t inner, Word& fragment) {
    std::array<uint64_t, kFragmentRows> offsets;
    for (int row = 0; row < kFragmentRows; ++row) {
      offsets[row] = operand.Address(outer, inner, row);
      if (!CheckRead(offsets[row])) return false;
    }
    LoadFragment(block_.shared_memory(), offsets.data(), operand.transposed(), fragment);
    if (fragment.undefined_lanes() != 0)
      block_.cluster().NoteUndefinedLoad(op_, Region{.owner = &block_}.Name(), /*global=*/false);
    return true;
  }

  // Any of the four warps may be the one that reads a chunk, so each must come after its writes.
  bool CheckRead(uint64_t offset) {
    const auto fail = [&](int i, const char* fault, const auto&... complaint) {
      return Fail(warp(i), fault, "wgmma's read at offset ", offset, " of shared memory",
                  complaint...);
    };
    if (offset + kChunkBytes > block_.shared_memory().size())
      return fail(0, "out-of-bounds ", ", which has ", block_.shared_memory().size(), " bytes");
    AsyncShadow& shadow = block_.async_shadow();
    const Ordering& ordering = block_.ordering();
    const int first_warp = warpgroup_ * kWarpsPerGroup;
    const auto writers = shadow.ChunkWriters(offset);
    for (int i = 0; i < kWarpsPerGroup && writers != finished_writers_; ++i) {
      const AsyncShadow::Viewer viewer{ordering, (first_warp + i) * kLanes};
      if (const AsyncAccess* copy = shadow.UnfinishedWrite(offset, kChunkBytes, viewer))
        return fail(i, "race: ", copy->Complaint());
    }
    finished_writers_ = writers;
    // Triton puts no proxy fence after cp.async.
    const bool needs_fence = std::ranges::count(writers, AsyncShadow::kLanded) < writers.size();
    for (const Stamp write : block_.shared_shadow().Writes(offset, kChunkBytes)) {
      for (int i = 0; i < kWarpsPerGroup && !write.empty(); ++i) {
        const Stamp now = ordering.Now(first_warp + i, {});
        const bool races = ordering.Races(write, now);
        if (!races && (!needs_fence || ordering.ProxyFenced(write, now))) continue;
        return fail(
            i, "race: ", races ? " is not ordered after a " : " has no fence.proxy.async after a ",
            sim::Describe(block_.grid(), {write, true}));
      }
    }
    shadow.MarkChunkRead(offset, warpgroup_, id_);
    return true;
  }

  const Op& op_;
  WgmmaForm form_;
  Block& block_;
  int warpgroup_;
  uint32_t group_;
  AsyncShadow::Id id_;
  std::optional<SharedOperand> a_;
  // Of the last chunk, which the next one nearly always shares.
  AsyncShadow::Writers finished_writers_{};
};

}  // namespace

void RunWgmma(const Op& op, Warp& warp, LaneMask lanes) {
  if (!warp.block().warpgroups().Meet(op, warp, lanes)) return;
  Product(op, warp).Run();
  Warpgroups::Release(warp.block(), WarpgroupOf(warp));
}

void RunWgmmaFence(const Op& op, Warp& warp, LaneMask lanes) {
  if (warp.ConvergeWhole(op, lanes)) warp.FenceRegisters();
}

void RunWgmmaCommit(const Op& op, Warp& warp, LaneMask lanes) {
  if (warp.ConvergeWhole(op, lanes)) ++warp.wgmma().committed;
}

void RunWgmmaWait(const Op& op, Warp& warp, LaneMask lanes) {
  WgmmaGroups& groups = warp.wgmma();
  if (!warp.ConvergeWhole(op, lanes) || groups.committed - groups.retired <= op.immediate) return;
  groups.retired = groups.committed - op.immediate;
  warp.block().ordering().Acquire(Knowledge::Through(EndOfGroup(warp, groups.retired)),
                                  warp.index(), lanes, /*whole_warp=*/true);
}

}  // namespace cinn_like::sim
