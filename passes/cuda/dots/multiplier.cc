#include "passes/cuda/dots/multiplier.h"

#include <glog/logging.h>

#include <array>
#include <utility>
#include <vector>

namespace cinn_like::cuda {
namespace {

// For TensorOp::is_promoted. Each call's products start from zero.
class Promoting final : public Multiplier {
 public:
  Promoting(const DotContext& context, const WarpPlace& place, std::unique_ptr<Multiplier> inner)
      : context_(context), place_(place), inner_(std::move(inner)) {}

  void Multiply(absl::Span<const TileProduct> products) override {
    std::vector<Fragments> parts(products.size(),
                                 Fragments(context_, place_, products[0].sums->columns()));
    std::vector<TileProduct> fresh(products.begin(), products.end());
    for (size_t i = 0; i < parts.size(); ++i) fresh[i].sums = &parts[i];
    inner_->Multiply(fresh);
    inner_->Await(/*in_flight=*/0);
    inner_->Pin(absl::MakeSpan(parts));
    for (size_t i = 0; i < parts.size(); ++i) {
      std::vector<kir::Id> sums = products[i].sums->Values();
      const std::vector<kir::Id> added = parts[i].Values();
      for (size_t j = 0; j < sums.size(); ++j)
        sums[j] = context_.builder.Apply(ScalarOp::kAdd, {sums[j], added[j]});
      products[i].sums->Assign(sums);
    }
  }

  void Multiply(Fragments& /*sums*/, absl::Span<const kir::Id> /*left*/,
                StagedTile /*right*/) override {
    LOG(FATAL) << "words come from memory, never from registers";
  }

 private:
  const DotContext& context_;
  const WarpPlace place_;
  const std::unique_ptr<Multiplier> inner_;
};

}  // namespace

std::unique_ptr<Multiplier> MakeMultiplier(const DotContext& context, const WarpPlace& place) {
  constexpr std::array kMakers = {ScalarMultiplier, WarpMultiplier, WarpgroupMultiplier};
  std::unique_ptr<Multiplier> multiplier = kMakers[context.tiling.instruction](context, place);
  if (context.tensor_op() == nullptr || !context.tensor_op()->is_promoted) return multiplier;
  return std::make_unique<Promoting>(context, place, std::move(multiplier));
}

}  // namespace cinn_like::cuda
