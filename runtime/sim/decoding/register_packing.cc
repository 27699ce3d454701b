#include "runtime/sim/decoding/register_packing.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <queue>
#include <utility>

namespace cinn_like::sim {
namespace {

struct Lifetime {
  // The ranks between which the word may be live.
  int first = std::numeric_limits<int>::max();
  int last = -1;
  // The blocks that overwrite it in all their lanes, and those that need its value on entry.
  std::vector<int> killers;
  std::vector<int> readers;
  bool uninitialized = false;

  void Cover(int rank) {
    first = std::min(first, rank);
    last = std::max(last, rank);
  }
};

std::vector<Lifetime> FindUses(const std::vector<BasicBlock>& blocks,
                               const std::vector<bool>& is_temporary, const std::vector<Op>& ops) {
  std::vector<Lifetime> words(is_temporary.size());
  for (int block = 0; block < blocks.size(); ++block) {
    for (int i = blocks[block].begin; i < blocks[block].end; ++i) {
      const Op& op = ops[i];
      const auto read = [&](Slot slot) {
        if (slot < 0) return;
        Lifetime& word = words[slot];
        word.Cover(op.rank);
        if (word.killers.empty() || word.killers.back() != block) word.readers.push_back(block);
      };
      read(op.guard);
      std::ranges::for_each(op.inputs, read);
      for (const Slot slot : op.outputs) {
        words[slot].Cover(op.rank);
        if (op.guard == kNoSlot || is_temporary[slot]) words[slot].killers.push_back(block);
      }
    }
  }
  return words;
}

// Walks back from each word's readers to the blocks that write it.
void ExtendAcrossBlocks(const std::vector<BasicBlock>& blocks, const std::vector<Op>& ops,
                        std::vector<Lifetime>& words) {
  std::vector<Slot> visited_for(blocks.size(), kNoSlot);
  for (Slot slot = 0; slot < words.size(); ++slot) {
    Lifetime& word = words[slot];
    while (!word.readers.empty()) {
      const int block = word.readers.back();
      word.readers.pop_back();
      if (std::exchange(visited_for[block], slot) == slot) continue;
      word.Cover(ops[blocks[block].begin].rank);
      word.uninitialized |= block == 0;
      for (const int before : blocks[block].predecessors) {
        word.Cover(ops[blocks[before].end - 1].rank);
        if (!std::ranges::binary_search(word.killers, before)) word.readers.push_back(before);
      }
    }
  }
}

// A linear scan. Returns each word's new slot.
std::vector<Slot> AssignSlots(const std::vector<Lifetime>& words, Kernel& kernel) {
  std::vector<Slot> by_start(words.size());
  std::iota(by_start.begin(), by_start.end(), 0);
  std::ranges::stable_sort(by_start, {}, [&](Slot slot) { return words[slot].first; });

  using Lease = std::pair<int, Slot>;
  std::priority_queue<Lease, std::vector<Lease>, std::greater<>> leases;
  std::vector<Slot> free;
  std::vector<Slot> packed(words.size());
  for (const Slot slot : by_start) {
    for (; !leases.empty() && leases.top().first < words[slot].first; leases.pop()) {
      free.push_back(leases.top().second);
    }
    if (free.empty()) free.push_back(kernel.register_words++);
    packed[slot] = free.back();
    free.pop_back();
    leases.emplace(words[slot].last, packed[slot]);
    if (words[slot].uninitialized) kernel.uninitialized.push_back(packed[slot]);
  }
  return packed;
}

}  // namespace

void PackRegisters(const std::vector<BasicBlock>& blocks, const std::vector<bool>& is_temporary,
                   Kernel& kernel) {
  std::vector<Lifetime> words = FindUses(blocks, is_temporary, kernel.ops);
  ExtendAcrossBlocks(blocks, kernel.ops, words);
  for (const Slot slot : std::exchange(kernel.pinned, {}))
    words[slot] = {.first = 0, .last = std::numeric_limits<int>::max(), .uninitialized = true};
  const std::vector<Slot> packed = AssignSlots(words, kernel);
  const auto renumber = [&](Slot& slot) {
    if (slot >= 0) slot = packed[slot];
  };
  for (Op& op : kernel.ops) {
    renumber(op.guard);
    std::ranges::for_each(op.inputs, renumber);
    std::ranges::for_each(op.outputs, renumber);
  }
}

}  // namespace cinn_like::sim
