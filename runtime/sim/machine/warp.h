// Thirty-two threads, their registers, and the paths into which they have diverged.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/sim/decoding/kernel.h"
#include "runtime/sim/memory/memory.h"

namespace cinn_like::sim {

class Block;

// Why some lanes are not running, from the most to the least telling if they never run again.
enum class Wait : uint8_t {
  // For the rest of a shuffle's or vote's mask.
  kMask,
  // For setmaxnreg.inc.
  kRegisters,
  // They poll memory that has not changed.
  kSpin,
  // For the other warps at a wgmma or setmaxnreg.
  kWarpgroup,
  kBarrier,
  kClusterBarrier,
  kNone,
};

// Lanes that stand at the same op.
struct Path {
  const Op* op = nullptr;
  LaneMask lanes = 0;
  Wait wait = Wait::kNone;
};

// A warp's groups of wgmma instructions, numbered from 1.
struct WgmmaGroups {
  bool fenced = false;
  // The last group that has an instruction, that is committed, and that has been waited for.
  uint32_t issued = 0;
  uint32_t committed = 0;
  uint32_t retired = 0;
};

class Warp {
 public:
  Warp(Block& block, int index);

  // Puts the threads at the kernel's first op.
  void Start();
  // Runs until all lanes wait or have exited, or the cluster stops. False if none could run.
  bool Run();

  Block& block() const { return block_; }
  int index() const { return index_; }
  int thread(int lane) const { return index_ * kLanes + lane; }
  // The lanes that exist and have not exited.
  LaneMask live() const { return live_; }
  const std::vector<Path>& paths() const { return paths_; }
  int64_t thread_instructions() const { return thread_instructions_; }
  // Each lane's frame follows the last, at a stride of local_stride().
  Memory& local_memory() { return local_memory_; }
  int64_t local_stride() const { return local_memory_.size() / kLanes; }

  const Word& Read(Slot slot) const { return slot < 0 ? constants_[~slot] : registers_[slot]; }
  Word& Write(Slot slot) { return registers_[slot]; }
  // Reads a word that must be defined in `lanes`; `use` completes "undefined value ...".
  const Word& ReadDefined(const Op& op, Slot slot, LaneMask lanes, absl::string_view use) {
    const Word& word = Read(slot);
    const LaneMask undefined = word.undefined_lanes() & lanes;
    if (undefined != 0) UseUndefined(op, FirstLane(undefined), use);
    return word;
  }
  void UseUndefined(const Op& op, int lane, absl::string_view use);
  // Stops the launch. The handler should return soon, and touch no memory that it has not checked.
  void Fail(const Op& op, int lane, absl::string_view message);

  // Handlers call these to take lanes off the running path; the rest go on to the next op.
  void Jump(const Op& op, int target, LaneMask lanes);
  void Exit(const Op& op, LaneMask lanes);
  // The lanes execute `op` again when they are woken.
  void Retry(const Op& op, LaneMask lanes, Wait wait);
  // The lanes stay at `op` until Pass moves them on.
  void Hold(const Op& op, LaneMask lanes, Wait wait = Wait::kBarrier);

  // Gives a warp that is held whole another reason to wait.
  void Rehold(Wait wait) { paths_.front().wait = wait; }
  void Wake(Wait wait);
  void Pass(LaneMask lanes);

  // Whether all live lanes that the member masks name are at `op`. If not, `lanes` wait for them.
  bool Converge(const Op& op, LaneMask lanes, const Lanes& members);

  // The same for an instruction that needs all 32 lanes.
  bool ConvergeWhole(const Op& op, LaneMask lanes);

  WgmmaGroups& wgmma() { return wgmma_; }
  void FenceRegisters();

  // Records a strong read. A loop that sees the same as in its last round is spinning, and yields.
  void NotePoll(uint64_t address, uint64_t value);

 private:
  std::optional<Path> TakeNextPath();
  void RunPath(Path path);
  void Park(Path path);
  // False after a fault: the op touches a register of a wgmma that may be running.
  bool AvoidsWgmma(const Op& op, LaneMask lanes);

  Block& block_;
  const Kernel& kernel_;
  int index_;
  const Word* constants_;
  std::vector<Word> registers_;
  Memory local_memory_;

  WgmmaGroups wgmma_;
  LaneMask live_ = 0;
  // The lanes of the running path. The other live ones are in `paths_`.
  LaneMask active_ = 0;
  std::vector<Path> paths_;
  int64_t instructions_ = 0;
  int64_t thread_instructions_ = 0;
  // Hashes of the polls since the last backward jump, and of the last round that had any.
  uint64_t polls_ = 0;
  uint64_t previous_polls_ = 0;
};

}  // namespace cinn_like::sim
