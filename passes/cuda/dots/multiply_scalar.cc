#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "passes/cuda/dots/multiplier.h"
#include "passes/kernel/accumulator.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;

// The multiply-adds in one trip of a loop: enough to hide its loads, and quick to compile.
constexpr int kUnrolled = 512;
// So many neighbours along the sum make one load, where memory runs that way.
constexpr int kTogether = 4;

class Scalars final : public Multiplier {
 public:
  Scalars(const DotContext& context, const WarpPlace& place)
      : b_(context.builder),
        place_(place),
        shape_(context.traits.shape),
        dtype_(context.traits.sum_type()) {}

  void Multiply(absl::Span<const TileProduct> products) override {
    const int extent = products[0].left.tile->summed_extent();
    std::vector<Id*> carried;
    for (const TileProduct& product : products) product.sums->AddCarried(carried);
    int trip = extent;
    while (trip % (2 * kTogether) == 0 && trip * std::ssize(carried) > kUnrolled) trip /= 2;
    const auto add = [&](Expr first) {
      loaded_.clear();
      for (int k = 0; k < trip; ++k) {
        for (const auto& [sums, left, right] : products) {
          for (int i = 0; i < sums->size(); ++i)
            Add(sums->parts[i], Load(left, sums->Row(i), first + k),
                Load(right, sums->Column(i), first + k));
        }
      }
    };
    if (trip == extent) return add(0);
    b_.For({"part", 0, extent / trip}, carried, [&](Expr part) { add(part * trip); });
  }

  // The four threads that hold a row take each other's values in turn.
  void Multiply(Fragments& sums, absl::Span<const Id> left, StagedTile right) override {
    loaded_.clear();
    const int per_slab = static_cast<int>(left.size()) / place_.slabs;
    for (int held = 0; held < std::ssize(left); ++held) {
      const int own_row = held / per_slab * 2 + held % 4 / 2;
      for (int distance = 0; distance < 4; ++distance) {
        const Id value = distance == 0 ? left[held] : b_.Shuffle(left[held], distance);
        const Expr k = held % per_slab / 4 * 8 + Xor(place_.lane % 4, distance) * 2 + held % 2;
        for (int i = 0; i < sums.size(); ++i) {
          if (sums.OwnRow(i) == own_row) Add(sums.parts[i], value, Load(right, sums.Column(i), k));
        }
      }
    }
  }

 private:
  Id Load(StagedTile from, Expr kept, Expr summed) {
    const auto [found, is_new] = loaded_.try_emplace({from.tile, kept, summed});
    if (is_new)
      found->second =
          b_.Convert(b_.Load(from.tile->buffer(), from.tile->At(from.stage, kept, summed)), dtype_);
    return found->second;
  }

  void Add(Id& sum, Id x, Id y) { sum = MultiplyAdd(b_, shape_, x, y, sum); }

  kir::Builder& b_;
  const WarpPlace place_;
  const DotShape& shape_;
  const DType dtype_;
  absl::flat_hash_map<std::tuple<const SharedTile*, Expr, Expr>, Id> loaded_;
};

}  // namespace

std::unique_ptr<Multiplier> ScalarMultiplier(const DotContext& context, const WarpPlace& place) {
  return std::make_unique<Scalars>(context, place);
}

}  // namespace cinn_like::cuda
