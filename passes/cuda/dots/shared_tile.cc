#include "passes/cuda/dots/shared_tile.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "passes/cuda/dots/nibble_pairs.h"

namespace cinn_like::cuda {
namespace {

using kir::Id;
using kir::kNone;
using kir::Opcode;

// All the banks.
constexpr int kLineBytes = 128;

}  // namespace

Point DotContext::At(Expr batch, Axis first, Expr on_first, Axis second, Expr on_second,
                     Id live) const {
  const DotShape& shape = traits.shape;
  const auto on = [&](Axis axis, Expr index) {
    return OnAxis{axis, shape.IndexOf(axis), {index, builder.Below(index, shape.ExtentOf(axis))}};
  };
  return {lowering,
          traits.group,
          {on(first, on_first), on(second, on_second), on(Axis::kBatch, batch)},
          nullptr,
          live};
}

Id DotContext::Settled(Id sum) const {
  if (tiling.instruction != Tiling::kWarpgroup || traits.shape.packing != op::Dot::kUnpacked)
    return sum;
  return builder.Apply(ScalarOp::kAdd, {sum, builder.Constant(kF32, 0)});
}

Point DotContext::AtResult(Expr batch, Expr row, Expr column) const {
  Point point = At(batch, Axis::kM, row, Axis::kN, column);
  if (traits.head_start)
    point.SetLoaded(traits.head_start->addend, builder.Constant(traits.sum_type(), -0.0));
  return point;
}

MappedMatrix DotContext::Map(NodeId node, const StridedMatrix& matrix, Axis slow, Axis fast,
                             std::array<int, 2> box) const {
  const DotShape& shape = traits.shape;
  const int buffer = lowering.buffers.at(node);
  // Words are stored in the type of their parts.
  const int size = SizeOf(builder.kernel().buffers[buffer].dtype);
  const Expr elements = lowering.graph[node].type.bytes() / size;
  const auto [offset, stride] = matrix;
  // The third axis steps by what all the batch's offsets are multiples of, so it reaches each of
  // them however they are arranged.
  const Expr first = Substitution{{shape.batch_index(), 0}}(offset);
  const int64_t step = offset == first ? kVectorBytes / size : (offset - first).divisor();
  const Expr columns = shape.ExtentOf(fast);
  const Expr rows = shape.ExtentOf(slow);
  const Expr room = elements - first - (rows - 1) * stride - columns;
  std::vector<kir::TensorMap>& maps = builder.kernel().tensor_maps;
  maps.push_back({.buffer = buffer,
                  .offset = first,
                  .extents = {columns, rows, offset == first ? 1 : room / step + 1},
                  .strides = {stride, step},
                  .box = box});
  return {static_cast<int>(maps.size()) - 1, (offset - first) / step};
}

SharedTile::SharedTile(const DotContext& context, const DotOperand& operand, int stages)
    : context_(&context),
      operand_(&operand),
      element_bytes_(SizeOf(context.traits.dtype)),
      rows_(context.tiling.StagedExtentOf(context.traits.shape, operand.slow())),
      columns_(context.tiling.ExtentOf(context.traits.shape, operand.fast)),
      panel_(std::gcd(columns_, kLineBytes / element_bytes_)),
      piece_(kVectorBytes / element_bytes_),
      buffer_(context.builder.Allocate(kir::Buffer::kShared, context.traits.dtype,
                                       stages * rows_ * columns_,
                                       kLineBytes * Tiling::kSwizzleRows)) {
  // A TF32 fragment takes 32 bytes from each of four neighbouring rows of such a tile.
  const bool tf32 = context.tiling.instruction == Tiling::kWarp && element_bytes_ == 4;
  if (tf32 && !sums_along_memory() && !context.traits.is_chain()) piece_ *= 2;
  if (context.tiling.instruction == Tiling::kWarpgroup && operand.strided)
    mapped_ = context.Map(context.traits.group.terms[operand.copied].node, *operand.strided,
                          operand.slow(), operand.fast, {panel_, rows_ / Sharers()});
}

Expr SharedTile::Index(Expr stage, Expr row, Expr column) const {
  const int rows_in_line = kLineBytes / (panel_ * element_bytes_);
  const Expr piece = Xor(column % panel_ / piece_, row / rows_in_line % (panel_ / piece_));
  return ((stage * (columns_ / panel_) + column / panel_) * rows_ + row) * panel_ + piece * piece_ +
         column % piece_;
}

Expr SharedTile::At(Expr stage, Expr kept, Expr summed) const {
  return sums_along_memory() ? Index(stage, kept, summed) : Index(stage, summed, kept);
}

Id SharedTile::Descriptor(Expr stage, Expr kept, Expr summed) const {
  kir::Builder& b = context_->builder;
  const Expr index = At(stage, kept, summed);
  // Distances are in units of 16 bytes. The constant part of the address is added to the bits, so
  // that the parts of one tile share the rest.
  const uint64_t width = panel_ * element_bytes_;
  const uint64_t between_panels = sums_along_memory() ? 1 : rows_ * width / kVectorBytes;
  const uint64_t between_eight_rows = Tiling::kSwizzleRows * width / kVectorBytes;
  const uint64_t swizzle = 1 + std::countr_zero(kLineBytes / width);
  const uint64_t bits = swizzle << 62 | between_eight_rows << 32 | between_panels << 16 |
                        index.constant_part() * element_bytes_ / kVectorBytes;
  return b.Emit({.opcode = Opcode::kDescriptor,
                 .dtype = context_->traits.dtype,
                 .operands = {b.Address(buffer_, index.variable_part()),
                              b.Constant(Scalar::FromBits(kU64, bits))}});
}

std::vector<SharedTile::Passing> SharedTile::Start(const Corner& corner, Expr stage,
                                                   Loaders loaders, Id live) const {
  kir::Builder& b = context_->builder;
  const Group& group = context_->traits.group;
  const DotOperand& operand = *operand_;
  const std::vector<bool> needed = TermsBehind(group, {operand.value});
  const int lanes = std::min(operand.lanes, panel_);
  const int vectors = rows_ * columns_ / lanes;
  const int across = panel_ / lanes;
  const bool is_copied = context_->tiling.Copies(operand);
  std::vector<Passing> passing;
  // Threads take vectors in the order in which they lie in the tile.
  for (int first = 0; first < vectors; first += loaders.threads) {
    const Expr vector = loaders.thread + first;
    const Id mine = b.Both(live, b.Below(vector, vectors));
    const Expr row = vector / across % rows_;
    const Expr column = vector / (across * rows_) * panel_ + vector % across * lanes;
    const auto point_at = [&](int lane) {
      return context_->At(corner.batch, operand.slow(), corner[operand.slow()] + row, operand.fast,
                          corner[operand.fast] + column + lane, is_copied ? kNone : mine);
    };
    if (is_copied) {
      Point point = point_at(0);
      absl::InlinedVector<Id, 3> operands = {
          b.Address(buffer_, Index(stage, row, column)),
          b.Address(context_->lowering.buffers.at(group.terms[operand.copied].node),
                    point.Here(operand.source))};
      if (const Id inside = b.Both(point.Mask(), point.MaskOf(group.terms[operand.copied]));
          inside != kNone)
        operands.push_back(inside);
      b.Do(Opcode::kAsyncCopy, operands, int64_t{lanes} * element_bytes_, mine);
      continue;
    }
    for (int lane = 0; lane < lanes; ++lane) {
      passing.push_back({point_at(lane), Index(stage, row, column + lane), mine});
      for (TermId id = 0; id <= operand.value; ++id) {
        if (needed[id] && group.terms[id].kind == Term::kLoad) passing.back().point.Loaded(id);
      }
    }
  }
  return passing;
}

void SharedTile::Finish(std::vector<Passing> passing) const {
  kir::Builder& b = context_->builder;
  if (const auto pairs = NibblePairs::Match(context_->traits, *operand_, context_->tiling)) {
    for (size_t first = 0; first < passing.size(); first += NibblePairs::kLanes) {
      std::vector<Point> points;
      for (int i = 0; i < NibblePairs::kLanes; ++i)
        points.push_back(std::move(passing[first + i].point));
      const Id vector = pairs->Evaluate(b, absl::MakeSpan(points));
      b.Emit({.opcode = Opcode::kStore,
              .dtype = b.TypeOf(vector),
              .lanes = NibblePairs::kLanes,
              .operands = {vector},
              .mask = passing[first].mask,
              .buffer = buffer_,
              .index = passing[first].index});
    }
    return;
  }
  for (auto& [point, index, mask] : passing) {
    // Past the end of the other axis any value will do, since no result there is stored.
    const Id is_summed = point.On(operand_->summed).mask;
    const Id value = point.Value(operand_->value);
    b.Store(buffer_, index, b.Select(is_summed, value, b.Constant(b.TypeOf(value), 0)), mask);
  }
}

void SharedTile::CopyByTensor(const Corner& corner, Expr stage, Id barrier, Id live) const {
  kir::Builder& b = context_->builder;
  const Expr slab = mapped_.SlabOf(context_->traits.shape, corner.batch);
  const Expr row = b.block() % Sharers() * (rows_ / Sharers());
  for (int column = 0; column < columns_; column += panel_) {
    absl::InlinedVector<Id, 3> operands = {b.Address(buffer_, Index(stage, row, column)), barrier,
                                           b.IndexValue(corner[operand_->fast] + column),
                                           b.IndexValue(corner[operand_->slow()] + row),
                                           b.IndexValue(slab)};
    if (Sharers() > 1) operands.push_back(b.Constant(kU16, (1 << Sharers()) - 1));
    b.Do(Opcode::kTensorCopy, operands, mapped_.map, live);
  }
}

}  // namespace cinn_like::cuda
