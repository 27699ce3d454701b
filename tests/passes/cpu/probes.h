// The prelude of CPU kernels as tables of plain functions. probes.cc is compiled once for each
// instruction set, so that the tests, which are not, can skip a set that the processor lacks.
#pragma once

namespace cinn_like {

// Computes one result, or one for each lane. Unused operands must be readable too.
using Probe = void (*)(const void* a, const void* b, const void* c, void* out);

// Types are DTypes.
struct OpProbe {
  const char* name;
  int operand_type;
  int result_type;
  Probe scalar;
  Probe vector;
};

enum class Access { kWhole, kStrided, kReversed, kEveryOther, kIndexed, kStreamed };

// Lane l is at p[l], p[l * stride], p[-l], p[2 * l] or p[indices[l]].
struct Place {
  Access access;
  void* p;
  long long stride;
  const long long* indices;
  // Null for the form without one.
  const bool* mask;
};

struct MoveProbe {
  int type;
  void (*load)(const Place& place, void* lanes);
  void (*store)(const Place& place, const void* lanes);
  // Writes shuffle_xor<d>(a), swap_blocks<-d>(a, b) and swap_blocks<d>(a, b) for d = 1, 2, 4 and so
  // on, then the splat of each lane of a.
  void (*shuffle)(const void* a, const void* b, void* out);
};

struct Probes {
  int lanes;
  int op_count;
  OpProbe ops[700];
  int move_count;
  MoveProbe moves[13];
  // Writes lanes_below(n) and returns `any` of it.
  bool (*lanes_below)(long long n, bool* lanes);
  void (*ramp)(long long first, long long step, long long* lanes);
  long long (*floor_divide)(long long x, long long divisor, long long* residue);
};

}  // namespace cinn_like
