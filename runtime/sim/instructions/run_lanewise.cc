#include "runtime/sim/instructions/run_lanewise.h"

#include <array>
#include <cfenv>

#include "runtime/sim/machine/warp.h"

namespace cinn_like::sim {
namespace {

constexpr int kMaxInputs = 8;
using Inputs = std::array<const Word*, kMaxInputs>;
using Results = std::array<Lanes, 2>;

// `word` with each undefined byte replaced by that byte of `filler`.
Word Filled(const Word& word, uint32_t filler) {
  Word filled = word;
  for (int byte = 0; byte < 4; ++byte) {
    const uint32_t bits = 0xffU << (8 * byte);
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t hole = (word.undefined[byte] & kLaneBit[lane]) != 0 ? bits : 0;
      filled.lanes[lane] = (filled.lanes[lane] & ~hole) | (filler & hole);
    }
  }
  return filled;
}

// Runs a bitwise op with every mix of zeros and ones in its inputs' undefined bytes. A result byte
// is defined if it comes out the same each time: so `selp` ignores the side that it does not
// choose, and masks, shifts and permutes can drop the unused half of a packed register.
std::array<UndefinedBytes, 2> VaryingBytes(const Op& op, Inputs inputs, const Results& results,
                                           LaneMask lanes) {
  struct Choice {
    size_t input;
    std::array<Word, 2> filled;
  };
  std::vector<Choice> choices;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if ((inputs[i]->undefined_lanes() & lanes) == 0) continue;
    choices.push_back({i, {Filled(*inputs[i], 0), Filled(*inputs[i], ~0U)}});
  }
  std::array<UndefinedBytes, 2> varying{};
  for (unsigned mix = 0; mix < 1U << choices.size(); ++mix) {
    for (size_t i = 0; i < choices.size(); ++i) {
      inputs[choices[i].input] = &choices[i].filled[mix >> i & 1];
    }
    Results trial;
    op.function(inputs.data(), trial.data());
    for (size_t word = 0; word < op.outputs.size(); ++word) {
      for (int byte = 0; byte < 4; ++byte) {
        varying[word][byte] |= LanesWhere([&](int lane) {
          return ((trial[word][lane] ^ results[word][lane]) >> (8 * byte) & 0xff) != 0;
        });
      }
    }
  }
  return varying;
}

}  // namespace

void RunLanewise(const Op& op, Warp& warp, LaneMask lanes) {
  Inputs inputs;
  LaneMask undefined = 0;
  const Word** next = inputs.data();
  for (const Slot slot : op.inputs) {
    *next = &warp.Read(slot);
    undefined |= (*next++)->undefined_lanes();
  }

  alignas(32) Results results;
  if (op.rounding == Rounding::kNearest) {
    op.function(inputs.data(), results.data());
  } else {
    static constexpr std::array kModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(kModes[static_cast<int>(op.rounding)]);
    op.function(inputs.data(), results.data());
    std::fesetround(FE_TONEAREST);
  }

  std::array bytes = {WhollyUndefined(undefined), WhollyUndefined(undefined)};
  if (op.bitwise && (undefined & lanes) != 0) bytes = VaryingBytes(op, inputs, results, lanes);
  // Overwriting dead lanes is harmless, and saves blending in a partial warp.
  const LaneMask written = lanes | ~warp.live();
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    warp.Write(op.outputs[i]).Set(written, results[i], bytes[i]);
  }
}

void RunCopy(const Op& op, Warp& warp, LaneMask lanes) {
  const Word& source = warp.Read(op.inputs[0]);
  const Origin origin = source.origin;
  Word& copy = warp.Write(op.outputs[0]);
  copy.Set(lanes | ~warp.live(), source.lanes, source.undefined);
  copy.origin = origin;
}

}  // namespace cinn_like::sim
