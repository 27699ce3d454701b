// `mma.sync` multiplies 16 rows by 8 columns, over 32 bytes of the sum. Operands are loaded in
// squares of 16 rows or columns, as four registers: for the left, the upper and lower 8 rows of the
// first half of the sum and then of the second; for the right, both halves of 8 columns and then of
// the next 8.
#include <array>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "passes/cuda/dots/multiplier.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

constexpr int kSide = 16;
constexpr int kSummedBytes = 32;

class Warps final : public Multiplier {
 public:
  Warps(const DotContext& context, const WarpPlace& place)
      : b_(context.builder),
        place_(place),
        dtype_(context.traits.dtype),
        depth_(kSummedBytes / SizeOf(dtype_)),
        form_(FormOf(context)),
        is_tf32_(context.tensor_op()->rounds()) {}

  void Multiply(absl::Span<const TileProduct> products) override {
    loaded_.clear();
    const int extent = products[0].left.tile->summed_extent();
    for (int k = 0; k < extent; k += depth_) {
      // The next fragments are loaded while these are multiplied.
      for (int ahead = k; ahead < std::min(extent, k + 2 * depth_); ahead += depth_) {
        for (const auto& [sums, left, right] : products) {
          for (int slab = 0; slab < place_.slabs; ++slab)
            Load(left, Side::kLeft, place_.FirstRow(slab), ahead);
          for (int n = 0; n < sums->columns(); n += kSide)
            Load(right, Side::kRight, place_.column + n, ahead);
        }
      }
      for (const TileProduct& product : products) {
        Step(
            *product.sums,
            [&](int slab) { return Load(product.left, Side::kLeft, place_.FirstRow(slab), k); },
            [&](int n) { return Load(product.right, Side::kRight, place_.column + n, k); });
      }
    }
  }

  void Multiply(Fragments& sums, absl::Span<const Id> left, StagedTile right) override {
    loaded_.clear();
    const size_t per_slab = left.size() / place_.slabs;
    for (int k = 0; k < right.tile->summed_extent(); k += depth_) {
      const auto fragment = [&](int slab) {
        const auto x = left.subspan(slab * per_slab + k / 2, depth_ / 2);
        return dtype_ == kF32 ? b_.Pack(kF32, {x[0], x[2], x[1], x[3]}) : b_.Pack(dtype_, x);
      };
      Step(sums, fragment,
           [&](int n) { return Load(right, Side::kRightOfRegisters, place_.column + n, k); });
    }
  }

 private:
  // A TF32 fragment has elements 4 apart in the sum, where a thread's results are neighbours. The
  // order of a sum is free, so the right operand follows them instead.
  enum class Side : uint8_t { kLeft, kRight, kRightOfRegisters };

  void Step(Fragments& sums, absl::FunctionRef<Id(int slab)> left,
            absl::FunctionRef<Id(int n)> right) {
    for (int n = 0; n < sums.columns(); n += kSide / 2) {
      for (int slab = 0; slab < place_.slabs; ++slab) {
        Id& part = sums.parts[(slab * sums.columns() + n) / 8];
        part = b_.Emit({.opcode = Opcode::kMma,
                        .dtype = b_.TypeOf(part),
                        .lanes = 4,
                        .operands = {left(slab), right(n / kSide * kSide), part},
                        .immediate = n % kSide / 8 | form_});
      }
    }
  }

  Id Load(StagedTile from, Side side, Expr kept, int summed) {
    const auto [found, is_new] = loaded_.try_emplace({from.tile, kept, summed});
    if (!is_new) return found->second;
    const SharedTile& tile = *from.tile;
    // Which 8 rows or columns, and which half of the sum, a register is for.
    const auto parts_of = [&](Expr number) {
      return side == Side::kLeft ? std::pair(number % 2, number / 2)
                                 : std::pair(number / 2, number % 2);
    };
    // Only elements of 16 bits can be transposed as they are loaded.
    if (is_tf32_ || (SizeOf(dtype_) == 4 && !tile.sums_along_memory())) {
      std::array<Id, 4> values{};
      for (int i = 0; i < values.size(); ++i) {
        const auto [eight, half] = parts_of(i);
        const Expr k = side == Side::kRightOfRegisters ? place_.lane % 4 * 2 + half
                                                       : place_.lane % 4 + half * 4;
        values[i] = b_.Load(tile.buffer(),
                            tile.At(from.stage, kept + eight * 8 + place_.lane / 4, summed + k));
      }
      return found->second = b_.Pack(dtype_, values);
    }
    // Each 8 lanes give the addresses of one register's 8 rows in memory.
    const auto [eight, half] = parts_of(place_.lane / 8);
    const bool transposed = !tile.sums_along_memory();
    const Expr row = place_.lane % 8;
    const Expr index = tile.At(from.stage, kept + eight * 8 + (transposed ? 0 : row),
                               summed + half * (depth_ / 2) + (transposed ? row : 0));
    return found->second = b_.Emit({.opcode = Opcode::kLoadMatrices,
                                    .dtype = dtype_,
                                    .lanes = depth_ / 2,
                                    .operands = {b_.Address(tile.buffer(), index)},
                                    .immediate = transposed ? 1 : 0});
  }

  kir::Builder& b_;
  const WarpPlace place_;
  const DType dtype_;
  // Of the sum, in one instruction.
  const int depth_;
  const int form_;
  const bool is_tf32_;
  absl::flat_hash_map<std::tuple<const SharedTile*, Expr, int>, Id> loaded_;
};

}  // namespace

std::unique_ptr<Multiplier> WarpMultiplier(const DotContext& context, const WarpPlace& place) {
  return std::make_unique<Warps>(context, place);
}

}  // namespace cinn_like::cuda
