#include "passes/cuda/dots/tensor_stores.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::Opcode;

constexpr int kPatch = kStagedRows * kStagedColumns;
// `stmatrix` takes 8 values from each thread, for 16 by 16 results, and rows of 8 elements.
constexpr int kMatrixValues = 8;
constexpr int kMatrixColumns = 16;
constexpr int kRowElements = 8;
// The swizzle of a tensor map with rows of 64 bytes repeats after so many.
constexpr int kSwizzleBytes = 512;

}  // namespace

TensorStores::TensorStores(const DotContext& context, absl::Span<const Stage* const> stores)
    : context_(context),
      b_(context.builder),
      stores_(stores.begin(), stores.end()),
      staging_(b_.Allocate(kir::Buffer::kShared, kU16,
                           context.tiling.warps() * context.tiling.consumers * 2 * kPatch,
                           kSwizzleBytes)) {
  for (const Stage* store : stores) {
    const StridedMatrix matrix =
        AsStrided(context.traits.shape, store->position, Axis::kM, Axis::kN).value();
    matrices_.push_back(
        context.Map(store->node, matrix, Axis::kM, Axis::kN, {kStagedColumns, kStagedRows}));
  }
}

void TensorStores::Store(const TileWork& work, const WarpPlace& place, const Fragments& layout,
                         absl::FunctionRef<Id(size_t, int)> value) const {
  const Id leader = b_.Below(place.lane, 1);
  const Expr row = place.lane % kStagedRows;
  int patches = 0;
  for (int slab = 0; slab < place.slabs; ++slab) {
    for (int left = 0; left < layout.columns(); left += kStagedColumns) {
      for (size_t store = 0; store < stores_.size(); ++store) {
        const DType dtype = context_.traits.group.terms[stores_[store]->value].dtype;
        std::vector<Id> matrices;
        for (int column = left; column < left + kStagedColumns; column += kMatrixColumns) {
          std::vector<Id> values(kMatrixValues);
          for (int i = 0; i < kMatrixValues; ++i)
            values[i] = value(store, (slab * layout.columns() + column) / 2 + i);
          matrices.push_back(b_.Pack(dtype, values));
        }
        // The tile before may have ended with either patch.
        b_.Do(Opcode::kAwaitStores, {}, patches == 0 ? 0 : 1);
        const Expr patch = (place.warp * 2 + patches++ % 2) * kPatch;
        b_.Do(Opcode::kWarpBarrier);
        for (int i = 0; i < matrices.size(); ++i) {
          const Expr piece = Xor(place.lane / kStagedRows + 2 * i, row / 2 % 4);
          b_.Do(Opcode::kStoreMatrices,
                {b_.Address(staging_, patch + row * kStagedColumns + piece * kRowElements),
                 matrices[i]});
        }
        b_.Do(Opcode::kProxyFence);
        b_.Do(Opcode::kWarpBarrier);
        b_.Do(Opcode::kTensorStore,
              {b_.Address(staging_, patch), b_.IndexValue(work.n + place.column + left),
               b_.IndexValue(work.m + place.FirstRow(slab)),
               b_.IndexValue(matrices_[store].SlabOf(context_.traits.shape, work.batch))},
              matrices_[store].map, leader);
      }
    }
  }
}

}  // namespace cinn_like::cuda
