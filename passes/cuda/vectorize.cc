#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "passes/analysis/row_traits.h"
#include "passes/cuda/vectorize.h"

namespace cinn_like::kir {
namespace {

// Accesses that differ only in a constant offset, with nothing between them that they may not
// cross: by offset, the place of each in its block.
using Family = std::map<int64_t, size_t>;

bool IsFence(Opcode opcode) { return opcode >= Opcode::kBarrier; }

std::vector<Family> FindFamilies(const Kernel& kernel, const Block& block) {
  std::vector<Family> families;
  absl::flat_hash_map<std::tuple<int, int, Expr, Id>, size_t> open;
  // A buffer's era ends at a fence, and when it turns from loads to stores or back.
  std::vector<int> eras(kernel.buffers.size());
  std::vector<Opcode> last(kernel.buffers.size(), Opcode::kLoad);
  for (size_t place = 0; place < block.size(); ++place) {
    const Instruction& access = kernel[block[place]];
    if (IsFence(access.opcode)) open.clear();
    if ((access.opcode != Opcode::kLoad && access.opcode != Opcode::kStore) || access.lanes > 1)
      continue;
    if (std::exchange(last[access.buffer], access.opcode) != access.opcode) ++eras[access.buffer];
    const auto [found, added] = open.try_emplace(
        std::tuple(access.buffer, eras[access.buffer], access.index.variable_part(), access.mask),
        families.size());
    // A second access to an element starts afresh, so that the first cannot move past it.
    if (added || families[found->second].contains(access.index.constant_part())) {
      found->second = families.size();
      families.emplace_back();
    }
    families[found->second].emplace(access.index.constant_part(), place);
  }
  return families;
}

class BlockVectorizer {
 public:
  BlockVectorizer(Kernel& kernel, const std::vector<int>& uses, Block block)
      : kernel_(kernel), uses_(uses), block_(std::move(block)), before_(block_.size()) {}

  Block Run() && {
    for (const Family& family : FindFamilies(kernel_, block_)) {
      for (auto start = family.begin(); start != family.end();) {
        const std::vector<size_t> places = WidestFrom(family, start);
        if (places.size() > 1) Join(places);
        std::advance(start, places.size());
      }
    }
    Block result;
    for (size_t place = 0; place < block_.size(); ++place) {
      if (before_[place]) result.push_back(*before_[place]);
      if (block_[place] != kNone) result.push_back(block_[place]);
    }
    return result;
  }

 private:
  std::vector<size_t> WidestFrom(const Family& family, Family::const_iterator start) const {
    const Instruction& first = kernel_[block_[start->second]];
    std::vector<size_t> places;
    for (auto next = start;
         next != family.end() && next->first == start->first + std::ssize(places) &&
         std::ssize(places) * SizeOf(first.dtype) < kVectorBytes;
         ++next) {
      places.push_back(next->second);
    }
    size_t lanes = std::bit_floor(places.size());
    while (lanes > 1 && !ProvablyDivisible(first.index, static_cast<int64_t>(lanes))) lanes /= 2;
    places.resize(lanes);
    return places;
  }

  // A vector is loaded where its earliest lane was, and stored where its latest was.
  void Join(const std::vector<size_t>& places) {
    Instruction vector = kernel_[block_[places[0]]];
    vector.lanes = static_cast<int>(places.size());
    const auto [earliest, latest] = std::minmax_element(places.begin(), places.end());
    if (vector.opcode == Opcode::kLoad) {
      const Id loaded = kernel_.Add(vector);
      before_[*earliest] = loaded;
      for (int lane = 0; lane < vector.lanes; ++lane) {
        kernel_[block_[places[lane]]] = {.opcode = Opcode::kLane,
                                         .dtype = vector.dtype,
                                         .operands = {loaded},
                                         .immediate = lane};
      }
      return;
    }
    Instruction pack{.opcode = Opcode::kPack, .dtype = vector.dtype, .lanes = vector.lanes};
    for (size_t place : places)
      pack.operands.push_back(kernel_[std::exchange(block_[place], kNone)].operands[0]);
    vector.operands = {WholeVector(pack)};
    if (vector.operands[0] == kNone)
      before_[*latest] = vector.operands[0] = kernel_.Add(std::move(pack));
    block_[*latest] = kernel_.Add(std::move(vector));
  }

  // The vector whose lanes these are, in order, or kNone. A mere copy then takes nothing apart. If
  // the lanes have other uses, keeping the vector too would take more registers.
  Id WholeVector(const Instruction& pack) const {
    const Instruction& first = kernel_[pack.operands[0]];
    for (int lane = 0; lane < pack.lanes; ++lane) {
      const Instruction& own = kernel_[pack.operands[lane]];
      if (own.opcode != Opcode::kLane || own.immediate != lane || own.operands != first.operands ||
          uses_[pack.operands[lane]] > 1)
        return kNone;
    }
    const Instruction& whole = kernel_[first.operands[0]];
    return whole.lanes == pack.lanes && whole.dtype == pack.dtype ? first.operands[0] : kNone;
  }

  Kernel& kernel_;
  // Of each value, before any were joined.
  const std::vector<int>& uses_;
  Block block_;
  // What to insert before each place.
  std::vector<std::optional<Id>> before_;
};

// Packing can round float32 lanes itself, two with each instruction.
void FoldRounding(const Kernel& kernel, Instruction& pack) {
  const auto rounds = [&](Id id) {
    return kernel[id].opcode == Opcode::kScalar && kernel[id].dtype == pack.dtype &&
           kernel[kernel[id].operands[0]].dtype == kF32;
  };
  if (!IsNarrowFloat(pack.dtype) || !std::ranges::all_of(pack.operands, rounds)) return;
  for (Id& lane : pack.operands) lane = kernel[lane].operands[0];
}

// Whether each even thread's vector starts a 16-byte unit that the next thread's completes.
bool AdjoinsNeighbour(const Kernel& kernel, const Instruction& store) {
  const Expr thread = Expr::Index("thread", kernel.threads);
  const Expr even = Expr::Index("pair", kernel.threads / 2) * 2;
  const Expr first = Substitution{{thread, even}}(store.index);
  return Substitution{{thread, even + 1}}(store.index) == first + store.lanes &&
         ProvablyDivisible(first, store.lanes * 2);
}

}  // namespace

void Vectorize(Kernel& kernel) {
  std::vector<int> uses(kernel.instructions.size());
  ForEachInstruction(kernel, kernel.body,
                     [&](Id id) { ForEachUse(kernel[id], [&](Id used) { ++uses[used]; }); });
  kernel.body = RewriteBlocks(kernel, kernel.body, [&](Block block) {
    return BlockVectorizer(kernel, uses, std::move(block)).Run();
  });
  for (Instruction& instruction : kernel.instructions) {
    if (instruction.opcode == Opcode::kPack) FoldRounding(kernel, instruction);
  }
}

void WidenNarrowStores(Kernel& kernel) {
  const Expr is_odd = Expr::Index("thread", kernel.threads) % 2;
  kernel.body = RewriteBlocks(kernel, kernel.body, [&](const Block& block) {
    Block result;
    // A store that waits for a partner, by its place in `result`.
    absl::flat_hash_map<std::pair<int, Expr>, size_t> waiting;
    for (Id id : block) {
      result.push_back(id);
      Instruction second = kernel[id];
      if (second.opcode != Opcode::kStore || second.mask != kNone || second.lanes == 1 ||
          second.lanes * SizeOf(second.dtype) * 2 != kVectorBytes ||
          kernel.buffers[second.buffer].space != Buffer::kOutput ||
          kernel.buffers[second.buffer].in_place || !AdjoinsNeighbour(kernel, second)) {
        continue;
      }
      const auto [partner, alone] = waiting.try_emplace(
          std::pair(second.buffer, second.index.variable_part()), result.size() - 1);
      if (alone) continue;
      const Instruction first = kernel[std::exchange(result[partner->second], kNone)];
      waiting.erase(partner);
      second.index = first.index + is_odd * (second.index - first.index - second.lanes);
      second.lanes *= 2;
      result.back() = kernel.Add({.opcode = Opcode::kSwapHalves,
                                  .dtype = second.dtype,
                                  .lanes = second.lanes,
                                  .operands = {first.operands[0], second.operands[0]}});
      second.operands = {result.back()};
      result.push_back(kernel.Add(std::move(second)));
    }
    std::erase(result, kNone);
    return result;
  });
}

}  // namespace cinn_like::kir
