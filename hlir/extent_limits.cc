#include "hlir/extent_limits.h"

#include <algorithm>

namespace cinn_like {
namespace {

constexpr int kMostOperations = 4096;
constexpr int kDeepestOperation = 64;
constexpr size_t kMostTerms = 512;

// Takes the operations of `expr` from `room`, and stops as soon as a limit is passed.
bool Fits(Expr expr, int depth, int& room) {
  return std::ranges::all_of(expr.addends(), [&](const Addend& addend) {
    const Atom& atom = *addend.atom;
    if (--room < 0 || depth > kDeepestOperation) return false;
    return atom.kind == Atom::kSymbol ||
           (Fits(atom.a, depth + 1, room) && Fits(atom.b, depth + 1, room));
  });
}

}  // namespace

int CountOperations(Expr extent) {
  int room = kMostOperations;
  return Fits(extent, 0, room) ? kMostOperations - room : kMostOperations;
}

absl::Status CheckExtent(Expr extent) {
  if (!extent.valid()) return BadInput("an extent overflows 64 bits, or has too many terms");
  if (int room = kMostOperations; Fits(extent, 0, room)) return absl::OkStatus();
  return BadInput("an extent passes the limit of ", kMostOperations, " operations or of ",
                  kDeepestOperation, " levels; give the dimensions sizes with --dims");
}

absl::Status CheckExtents(absl::Span<const Expr> extents) {
  size_t terms = 1;
  for (Expr extent : extents) {
    if (extent.is_constant()) continue;
    RETURN_IF_ERROR(CheckExtent(extent));
    terms *= extent.addends().size() + (extent.constant_part() != 0 ? 1 : 0);
    if (terms <= kMostTerms) continue;
    return BadInput("its extents multiply out to more than the limit of ", kMostTerms,
                    " terms; give the dimensions sizes with --dims");
  }
  return absl::OkStatus();
}

}  // namespace cinn_like
