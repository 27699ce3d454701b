// The reasons for the cuts that are left when no move pays. Users read these, so they speak of the
// model's nodes, and of nothing that only our source explains.
#include <utility>

#include "absl/strings/str_format.h"
#include "passes/fusion/draft.h"

namespace cinn_like {
namespace {

std::string Costs(double fused, double apart) {
  return absl::StrFormat("an estimated %.2f us fused against %.2f us apart", fused, apart);
}

}  // namespace

Refusal Draft::WhyApart(GroupId first, GroupId second) const {
  const auto through = [&](GroupId detour) {
    return Refusal{"cycle", absl::StrCat("'", graph_[groups_[detour].anchor].name,
                                         "' has to run between the two: it reads the first, and "
                                         "the second depends on it")};
  };
  const Proposal proposal = ProposalFor(first, second);
  const bool merges = proposal.Has(Placement::kShareRows) || proposal.Has(Placement::kCrossRow);
  if (!merges && proposal.Has(Placement::kRecompute)) return WhyNotCopied(first, second);
  if (const GroupId detour = groups_.Detour(first, second, kQuickSearch);
      detour != kNoGroup && policy_.restraints.fuses)
    return through(detour);
  OrRefusal<Candidate> merged = Merged(first, second);
  if (auto* refusal = std::get_if<Refusal>(&merged)) return std::move(*refusal);

  const double fused = std::get<Candidate>(merged).cost.microseconds;
  const double apart = CostApart(first, second);
  if (fused >= apart) return {"cost", "one kernel would be no faster: " + Costs(fused, apart)};
  if (const GroupId detour = groups_.Detour(first, second, SIZE_MAX); detour != kNoGroup)
    return through(detour);
  return {"cost",
          "it saved nothing when it was weighed, before their neighbours were fused; now it is " +
              Costs(fused, apart)};
}

Refusal Draft::WhyNotCopied(GroupId producer, GroupId consumer) const {
  OrRefusal<Candidate> copy = WithCopy(producer, consumer);
  if (auto* refusal = std::get_if<Refusal>(&copy)) return std::move(*refusal);
  const double fused = std::get<Candidate>(copy).cost.microseconds;
  const double reader = costs_[consumer].microseconds;
  if (StoresAnOutput(producer) || groups_.Consumers(producer, 2).size() > 1) {
    return {"cost", absl::StrFormat(
                        "the result is stored anyway, as %s, and the reader takes an estimated "
                        "%.2f us if it computes it again, against %.2f us if it loads it",
                        StoresAnOutput(producer) ? "the model outputs it" : "others read it too",
                        fused, reader)};
  }
  return {"cost",
          "a matmul or convolution reads each input value many times, and would compute it again "
          "each time: " +
              Costs(fused, reader + costs_[producer].microseconds)};
}

}  // namespace cinn_like
