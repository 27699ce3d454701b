// `wgmma` multiplies 64 rows by all the tile's columns, over 32 bytes of the sum. It reads shared
// memory itself and runs on after it is issued, so its registers are pinned on both sides.
#include <vector>

#include "passes/cuda/dots/multiplier.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

class Warpgroups final : public Multiplier {
 public:
  Warpgroups(const DotContext& context, const WarpPlace& place)
      : b_(context.builder),
        place_(place),
        dtype_(context.traits.dtype),
        depth_(32 / SizeOf(dtype_)),
        form_(FormOf(context)) {}

  void Multiply(absl::Span<const TileProduct> products) override {
    for (const TileProduct& product : products) PinVectors(product.sums->parts);
    b_.Do(Opcode::kBeginMmas);
    for (int k = 0; k < products[0].left.tile->summed_extent(); k += depth_) {
      for (const auto& [sums, left, right] : products) {
        for (int slab = 0; slab < place_.slabs; ++slab) {
          const Expr row = place_.FirstRow(slab) / place_.slab_stride * place_.slab_stride;
          Issue(sums->parts[slab], left.tile->Descriptor(left.stage, row, k),
                !left.tile->sums_along_memory(), right, k);
        }
      }
    }
    b_.Do(Opcode::kCommitMmas);
  }

  void Multiply(Fragments& sums, absl::Span<const Id> left, StagedTile right) override {
    std::vector<Id> fragments(left.begin(), left.end());
    PinVectors(fragments);
    PinVectors(sums.parts);
    b_.Do(Opcode::kBeginMmas);
    const int steps = right.tile->summed_extent() / depth_;
    for (int step = 0; step < steps; ++step) {
      for (int slab = 0; slab < place_.slabs; ++slab)
        Issue(sums.parts[slab], fragments[slab * steps + step], false, right, step * depth_);
    }
    b_.Do(Opcode::kCommitMmas);
  }

  std::vector<Id> Hold(std::vector<Id> values) override {
    std::vector<Id> fragments;
    for (size_t i = 0; i < values.size(); i += depth_ / 2)
      fragments.push_back(b_.Pack(dtype_, absl::MakeSpan(values).subspan(i, depth_ / 2)));
    return fragments;
  }

  void Await(int in_flight) override { b_.Do(Opcode::kAwaitMmas, {}, in_flight); }

  void Pin(absl::Span<Fragments> values) override {
    for (Fragments& each : values) PinVectors(each.parts);
  }

 private:
  bool IsZero(Id value) const { return b_.kernel()[value].opcode == Opcode::kConstant; }

  void PinVectors(std::vector<Id>& values) {
    for (Id& value : values) {
      if (!IsZero(value))
        value = b_.Emit({.opcode = Opcode::kPin,
                         .dtype = b_.TypeOf(value),
                         .lanes = b_.kernel()[value].lanes,
                         .operands = {value}});
    }
  }

  void Issue(Id& sums, Id left, bool left_transposed, StagedTile right, int k) {
    const Id descriptor = right.tile->Descriptor(right.stage, 0, k);
    sums =
        b_.Emit({.opcode = Opcode::kWarpgroupMma,
                 .dtype = b_.TypeOf(sums),
                 .lanes = b_.kernel()[sums].lanes,
                 .operands = {sums, left, descriptor},
                 .immediate = form_ | (left_transposed ? 1 : 0) |
                              (right.tile->sums_along_memory() ? 0 : 2) | (IsZero(sums) ? 4 : 0)});
  }

  kir::Builder& b_;
  const WarpPlace place_;
  const DType dtype_;
  // Of the sum, in one instruction.
  const int depth_;
  const int form_;
};

}  // namespace

std::unique_ptr<Multiplier> WarpgroupMultiplier(const DotContext& context, const WarpPlace& place) {
  return std::make_unique<Warpgroups>(context, place);
}

}  // namespace cinn_like::cuda
