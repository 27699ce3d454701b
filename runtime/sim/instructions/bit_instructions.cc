// Moves, selection, logic, shifts and bit fields.
#include <algorithm>
#include <bit>
#include <functional>
#include <type_traits>
#include <utility>

#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

template <typename T>
constexpr uint32_t kBitsOf = 8 * sizeof(T);

constexpr uint64_t LowBits(uint32_t count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

constexpr auto kShiftLeft = []<typename T>(T a, uint32_t count) -> T {
  return count < kBitsOf<T> ? a << count : 0;
};

constexpr auto kShiftRight = []<typename T>(T a, uint32_t count) -> T {
  return std::is_signed_v<T> || count < kBitsOf<T> ? a >> std::min(count, kBitsOf<T> - 1) : 0;
};

constexpr auto kExtractField = []<typename T>(T a, uint8_t position, uint8_t length) -> T {
  if (length == 0) return 0;
  const uint64_t mask = LowBits(length);
  const T field = kShiftRight(a, position) & mask;
  const bool negative = std::is_signed_v<T> && (kShiftRight(a, position + length - 1) & 1) != 0;
  return negative ? field | ~mask : field;
};

constexpr auto kInsertField = []<typename T>(T field, T base, uint8_t position,
                                             uint8_t length) -> T {
  const T mask = kShiftLeft(static_cast<T>(LowBits(length)), position);
  return (base & ~mask) | (kShiftLeft(field, position) & mask);
};

constexpr auto kPermuteBytes = [](uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> (4 * i);
    const uint32_t byte = ((selector & 4) != 0 ? b : a) >> (8 * (selector & 3)) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
};

constexpr auto kTruthTable = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    const uint32_t match =
        ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    result |= match & -(table >> row & 1);
  }
  return result;
};

constexpr auto kReverse = []<typename T>(T a) {
  T result = 0;
  for (uint32_t i = 0; i < kBitsOf<T>; ++i) result = result << 1 | (a >> i & 1);
  return result;
};

// Written with a mask, because a conditional does not vectorize.
constexpr auto kSelect = []<typename T>(T a, T b, uint32_t predicate) -> T {
  return b ^ ((a ^ b) & -static_cast<T>(predicate & 1));
};

constexpr auto kPopulation = [](auto a) { return std::popcount(a); };
constexpr auto kLeadingZeros = [](auto a) { return std::countl_zero(a); };

void Move(Instruction& in) {
  const Type type = in.TakeType();
  const std::vector<Operand> to = in.Members(0);
  const std::vector<Operand> from = in.Members(1);
  if (to.size() == 1 && from.size() == 1) return in.Write(to[0], type, in.Read(from[0], type));

  const int count = static_cast<int>(to.size() * from.size());
  if ((count != 2 && count != 4) || count > type.bytes || to.size() == from.size()) {
    in.Fail("unsupported vector");
    return;
  }
  const Type part{Type::kBits, type.bytes / count};
  std::vector<Value> parts(count);
  if (to.size() == 1) {
    for (int i = 0; i < count; ++i) parts[i] = in.Read(from[i], part);
    const std::vector<Slot> words = PackWords(in, parts, part.bytes);
    return in.Write(to[0], type, {words[0], words.size() == 2 ? words[1] : kNoSlot});
  }
  const Value whole = in.Read(from[0], type);
  for (int i = 0; i < count; ++i) {
    in.Write(to[i], part, UnpackElement(in, {whole.low, whole.high}, part, i));
  }
}

void Select(Instruction& in) {
  const Type type = in.TakeType();
  const Value a = in.Read(1, type);
  const Value b = in.Read(2, type);
  const Value choice = in.Read(3, kPred);
  in.Write(0, type, WithUnsigned(in, {Type::kBits, type.bytes}, [&]<typename T>(T) {
             return in.ComputeBits<T(T, T, uint32_t)>(kSelect, {a, b, choice});
           }));
}

template <typename Operator>
void Logic(Instruction& in) {
  const Type type = in.TakeType();
  const Value a = in.Read(1, type);
  const Value b = in.name() == "not" ? in.Constant(~0ULL) : in.Read(2, type);
  const auto emit = [&]<typename T>(T) { return in.ComputeBits<T(T, T)>(Operator(), {a, b}); };
  in.Write(0, type, type == kPred ? emit(bool{}) : WithUnsigned(in, type, emit));
}

template <auto kScalar>
void Shift(Instruction& in) {
  const Type type = in.TakeType();
  const Value a = in.Read(1, type);
  const Value count = in.Read(2, kB32);
  in.Write(0, type, WithInteger(in, type, [&]<typename T>(T) {
             return in.ComputeBits<T(T, uint32_t)>(kScalar, {a, count});
           }));
}

void FunnelShift(Instruction& in) {
  in.Require({"b32"});
  const bool left = in.Require({"r", "l"}) == 1;
  const Value count_mask = in.Constant(in.Require({"clamp", "wrap"}) == 1 ? 31 : ~0U);
  const Value both = {in.Read(1, kB32).low, in.Read(2, kB32).low};
  const auto emit = [&](auto shift) {
    return in.ComputeBits<uint32_t(uint64_t, uint32_t, uint32_t)>(
        shift, {both, in.Read(3, kB32), count_mask});
  };
  const auto to_left = [](uint64_t bits, uint32_t count, uint32_t mask) {
    return bits << std::min(count & mask, 32U) >> 32;
  };
  const auto to_right = [](uint64_t bits, uint32_t count, uint32_t mask) {
    return bits >> std::min(count & mask, 32U);
  };
  in.Write(0, kB32, left ? emit(to_left) : emit(to_right));
}

void ExtractField(Instruction& in) {
  const Type type = in.TakeType();
  in.Write(0, type, WithInteger(in, type, [&]<typename T>(T) {
             return in.ComputeBits<T(T, uint8_t, uint8_t)>(
                 kExtractField, {in.Read(1, type), in.Read(2, kB32), in.Read(3, kB32)});
           }));
}

void InsertField(Instruction& in) {
  const Type type = in.TakeType();
  in.Write(0, type, WithUnsigned(in, type, [&]<typename T>(T) {
             return in.ComputeBits<T(T, T, uint8_t, uint8_t)>(
                 kInsertField,
                 {in.Read(1, type), in.Read(2, type), in.Read(3, kB32), in.Read(4, kB32)});
           }));
}

void PermuteBytes(Instruction& in) {
  in.Require({"b32"});
  in.Write(0, kB32,
           in.ComputeBits<uint32_t(uint32_t, uint32_t, uint32_t)>(
               kPermuteBytes, {in.Read(1, kB32), in.Read(2, kB32), in.Read(3, kB32)}));
}

void TruthTable(Instruction& in) {
  in.Require({"b32"});
  in.Write(
      0, kB32,
      in.ComputeBits<uint32_t(uint32_t, uint32_t, uint32_t, uint32_t)>(
          kTruthTable, {in.Read(1, kB32), in.Read(2, kB32), in.Read(3, kB32), in.Read(4, kB32)}));
}

void Reverse(Instruction& in) {
  const Type type = in.TakeType();
  in.Write(0, type, WithUnsigned(in, type, [&]<typename T>(T) {
             return in.ComputeBits<T(T)>(kReverse, {in.Read(1, type)});
           }));
}

template <auto kScalar>
void CountBits(Instruction& in) {
  const Type type = in.TakeType();
  in.Write(0, kB32, WithUnsigned(in, type, [&]<typename T>(T) {
             return in.Compute<uint32_t(T)>(kScalar, {in.Read(1, type)});
           }));
}

void FindHighestBit(Instruction& in) {
  const Type type = in.TakeType();
  const Value as_shift = in.Constant(in.Take("shiftamt") ? 1 : 0);
  const auto find = []<typename T>(T a, bool as_shift) -> uint32_t {
    const std::make_unsigned_t<T> bits = std::cmp_less(a, 0) ? ~a : a;
    if (bits == 0) return ~0U;
    return as_shift ? std::countl_zero(bits) : std::bit_width(bits) - 1;
  };
  in.Write(0, kB32, WithInteger(in, type, [&]<typename T>(T) {
             return in.Compute<uint32_t(T, bool)>(find, {in.Read(1, type), as_shift});
           }));
}

}  // namespace

std::vector<Slot> PackWords(Instruction& in, const std::vector<Value>& elements, int bytes) {
  std::vector<Slot> words;
  for (size_t i = 0; i < elements.size(); ++i) {
    const size_t position = i * bytes % 4 * 8;
    if (position == 0) {
      words.push_back(elements[i].low);
      if (bytes == 8) words.push_back(elements[i].high);
      continue;
    }
    const auto append = [](uint32_t below, uint32_t element, uint32_t position) {
      return (below & ((1U << position) - 1)) | element << position;
    };
    words.back() = in.ComputeBits<uint32_t(uint32_t, uint32_t, uint32_t)>(
                         append, {{words.back()}, elements[i], in.Constant(position)})
                       .low;
  }
  return words;
}

Value UnpackElement(Instruction& in, const std::vector<Slot>& words, Type type, int index) {
  const int offset = index * type.bytes;
  const Value word = {words[offset / 4], type.bytes == 8 ? words[offset / 4 + 1] : kNoSlot};
  if (type.bytes >= 4) return word;
  const auto emit = [&]<typename T>(T) {
    return in.ComputeBits<T(uint32_t, uint32_t)>(
        [](uint32_t a, uint32_t byte) { return a >> (8 * byte); }, {word, in.Constant(offset % 4)});
  };
  if (type.kind == Type::kSigned) return type.bytes == 1 ? emit(int8_t{}) : emit(int16_t{});
  return type.bytes == 1 ? emit(uint8_t{}) : emit(uint16_t{});
}

std::vector<Opcode> BitOpcodes() {
  return {
      {"mov", Move},
      {"selp", Select},
      {"and", Logic<std::bit_and<>>},
      {"or", Logic<std::bit_or<>>},
      {"xor", Logic<std::bit_xor<>>},
      {"not", Logic<std::bit_xor<>>},
      {"lop3", TruthTable},
      {"shl", Shift<kShiftLeft>},
      {"shr", Shift<kShiftRight>},
      {"shf", FunnelShift},
      {"bfe", ExtractField},
      {"bfi", InsertField},
      {"prmt", PermuteBytes},
      {"brev", Reverse},
      {"popc", CountBits<kPopulation>},
      {"clz", CountBits<kLeadingZeros>},
      {"bfind", FindHighestBit},
  };
}

}  // namespace cinn_like::sim
