// Loads, stores, atomics, fences and address conversions.
#include <algorithm>
#include <bit>
#include <functional>

#include "runtime/sim/instructions/float_formats.h"
#include "runtime/sim/instructions/instruction_set.h"
#include "runtime/sim/machine/block.h"
#include "runtime/sim/memory/address.h"
#include "runtime/sim/memory/memory_access.h"

namespace cinn_like::sim {
namespace {

// There is one device, so the system reaches no further than it.
Reach TakeReach(Instruction& in) {
  if (in.Take("cta")) return Reach::kBlock;
  if (in.Take("cluster")) return Reach::kCluster;
  return in.TakeOneOf({"gpu", "sys"}) ? Reach::kDevice : Reach::kNone;
}

Access TakeAccess(Instruction& in) {
  Access access{.space = TakeSpace(in), .reach = TakeReach(in)};
  const bool both = in.Take("acq_rel");
  access.acquire = both || in.Take("acquire");
  access.release = both || in.Take("release");
  in.TakeOneOf({"weak", "relaxed"});
  if (in.Take("volatile")) access.reach = Reach::kDevice;
  // Cache hints change no result.
  in.TakeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  in.TakeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                "L1::no_allocate"});
  in.TakeOneOf({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  in.TakeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  return access;
}

struct Address {
  // Its two words.
  std::vector<Slot> words;
  int64_t offset = 0;
  // Set instead of the words if it names one of the kernel's parameters.
  std::optional<int> parameter;
};

Address ReadAddress(Instruction& in, int index, Access& access) {
  const Slot zero = in.Constant(0).low;
  const Operand& brackets = in.operand(index);
  if (brackets.kind != Operand::kAddress || brackets.elements.size() != 1) {
    in.Fail("expected an address");
    return {{zero, zero}};
  }
  const Operand& term = brackets.elements[0];
  Address address{{zero, zero}, static_cast<int64_t>(term.bits)};
  if (term.kind != Operand::kName) return address;

  const std::optional<Symbol> symbol = in.symbols().Find(in.scope(), term.name);
  if (symbol && symbol->kind == Symbol::kKernelParameter && access.space == Space::kParam &&
      in.name() == "ld") {
    address.parameter = symbol->index;
    return address;
  }
  // The parameters of a call live in the thread's local memory.
  if (access.space == Space::kParam) access.space = Space::kLocal;
  const Value base = in.Read(Operand{.name = term.name}, kB32);
  address.words = {base.low, base.high == kNoSlot ? zero : base.high};
  return address;
}

// The data operand's members, whose total size goes into `access`.
std::vector<Operand> ReadElements(Instruction& in, int index, Type type, Access& access) {
  const std::optional<int> vector = in.TakeOneOf({"v2", "v4", "v8"});
  const int count = vector ? 2 << *vector : 1;
  std::vector<Operand> elements = in.Members(index);
  if (elements.size() != count || count * type.bytes > kMaxAccessBytes || type == kPred) {
    in.Fail("unsupported vector");
    elements.resize(1);
  }
  access.bytes = elements.size() * type.bytes;
  return elements;
}

void EmitAccess(Instruction& in, Handler handler, const Access& access, Address address,
                const std::vector<Slot>& data, const std::vector<Slot>& results) {
  address.words.insert(address.words.end(), data.begin(), data.end());
  Op& op = in.assembler().Effect(handler, address.words, results);
  op.access = access;
  op.immediate = address.offset;
}

std::vector<Slot> NewWords(Instruction& in, int bytes) {
  std::vector<Slot> words((bytes + 3) / 4);
  for (Slot& word : words) word = in.assembler().Temporary(4).low;
  return words;
}

// `immediate` is the offset within the parameter whose position is in the first input.
void RunLoadParameter(const Op& op, Warp& warp, LaneMask lanes) {
  const uint32_t index = warp.Read(op.inputs[0]).lanes[0];
  const uint64_t bits = warp.block().grid().parameters[index] >> (8 * op.immediate);
  for (size_t word = 0; word < op.outputs.size(); ++word) {
    warp.Write(op.outputs[word]).Fill(lanes | ~warp.live(), bits >> (32 * word));
  }
}

void LoadElements(Instruction& in, Access access, Address address, Type type,
                  absl::Span<const Operand> elements) {
  access.bytes = elements.size() * type.bytes;
  const std::vector<Slot> words = NewWords(in, access.bytes);
  Handler handler = LoadHandler(access.bytes);
  if (address.parameter) {
    const int64_t size = in.symbols().function().parameters[*address.parameter].bytes;
    if (size == kTensorMapBytes) in.Fail("a tensor map is opaque");
    if (address.offset < 0 || address.offset > size - access.bytes)
      in.Fail("outside the parameter");
    address.words = {in.Constant(*address.parameter).low};
    handler = RunLoadParameter;
  }
  EmitAccess(in, handler, access, address, {}, words);
  for (int i = 0; i < elements.size(); ++i)
    in.Write(elements[i], type, UnpackElement(in, words, type, i));
}

void Load(Instruction& in) {
  Access access = TakeAccess(in);
  access.non_coherent = access.space == Space::kGlobal && in.Take("nc");
  const Type type = in.TakeType();
  const std::vector<Operand> elements = ReadElements(in, 0, type, access);
  Address address = ReadAddress(in, 1, access);
  // NVRTC widens three aligned loads to a vector of four, whose last element it never reads and
  // which may lie past the tensor. That cannot fault on a GPU, so only the three count.
  const auto is_read = [&](int i) { return in.symbols().IsMentionedTwice(elements[i].name); };
  if (elements.size() != 4 || !is_read(2) || is_read(3))
    return LoadElements(in, access, address, type, elements);
  LoadElements(in, access, address, type, {elements[0], elements[1]});
  address.offset += int64_t{2} * type.bytes;
  LoadElements(in, access, address, type, {elements[2]});
}

void Store(Instruction& in) {
  Access access = TakeAccess(in);
  const Type type = in.TakeType();
  std::vector<Value> values;
  for (const Operand& element : ReadElements(in, 1, type, access))
    values.push_back(in.Read(element, type));
  const Address address = ReadAddress(in, 0, access);
  EmitAccess(in, StoreHandler(access.bytes), access, address, PackWords(in, values, type.bytes),
             {});
}

using Update = decltype(Access::update);

template <typename T, auto kScalar>
uint64_t Updated(uint64_t old, uint64_t b, uint64_t c) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const auto as_type = [](uint64_t bits) { return std::bit_cast<T>(static_cast<Bits>(bits)); };
  return std::bit_cast<Bits>(static_cast<T>(kScalar(as_type(old), as_type(b), as_type(c))));
}

template <auto kScalar>
Update ForInteger(Type type) {
  if (!type.is_integer() || type.bytes < 4) return nullptr;
  if (type.kind == Type::kSigned)
    return type.bytes == 8 ? Updated<int64_t, kScalar> : Updated<int32_t, kScalar>;
  return type.bytes == 8 ? Updated<uint64_t, kScalar> : Updated<uint32_t, kScalar>;
}

constexpr auto kAdd = [](auto old, auto b, auto /*c*/) { return old + b; };
constexpr auto kAddFlushed = [](float old, float b, float /*c*/) {
  return Canonical(Flushed(Flushed(old) + Flushed(b)));
};
constexpr auto kMin = [](auto old, auto b, auto /*c*/) { return std::min(old, b); };
constexpr auto kMax = [](auto old, auto b, auto /*c*/) { return std::max(old, b); };
constexpr auto kAnd = [](auto old, auto b, auto /*c*/) { return old & b; };
constexpr auto kOr = [](auto old, auto b, auto /*c*/) { return old | b; };
constexpr auto kXor = [](auto old, auto b, auto /*c*/) { return old ^ b; };
constexpr auto kIncrement = [](auto old, auto b, auto /*c*/) { return old >= b ? 0 : old + 1; };
constexpr auto kDecrement = [](auto old, auto b, auto /*c*/) {
  return old == 0 || old > b ? b : old - 1;
};
constexpr auto kExchange = [](auto /*old*/, auto b, auto /*c*/) { return b; };
constexpr auto kCompareAndSwap = [](auto old, auto b, auto c) { return old == b ? c : old; };

// Null if the operation is unknown, or is for other types.
Update TakeUpdate(Instruction& in, Type type, Space space) {
  if (type == kFloat64 && in.Take("add")) return Updated<double, kAdd>;
  if (type == kFloat32 && in.Take("add")) {
    // Only shared memory keeps subnormals.
    const bool shared = space == Space::kShared || space == Space::kSharedCluster;
    return shared ? Updated<float, kAdd> : Updated<float, kAddFlushed>;
  }
  static constexpr std::pair<absl::string_view, Update (*)(Type)> kOperations[] = {
      {"add", ForInteger<kAdd>},       {"min", ForInteger<kMin>},
      {"max", ForInteger<kMax>},       {"and", ForInteger<kAnd>},
      {"or", ForInteger<kOr>},         {"xor", ForInteger<kXor>},
      {"inc", ForInteger<kIncrement>}, {"dec", ForInteger<kDecrement>},
      {"exch", ForInteger<kExchange>}, {"cas", ForInteger<kCompareAndSwap>},
  };
  for (const auto& [name, select] : kOperations) {
    if (in.Take(name)) return select(type);
  }
  return nullptr;
}

// atom, and red, which returns nothing.
void Atomic(Instruction& in) {
  const int first = in.name() == "atom" ? 1 : 0;
  Access access = TakeAccess(in);
  if (access.reach == Reach::kNone) access.reach = Reach::kDevice;
  const Type type = in.TakeType();
  access.bytes = type.bytes;
  access.update = TakeUpdate(in, type, access.space);
  if (access.update == nullptr) in.Fail("unsupported operation or type");
  const Address address = ReadAddress(in, first, access);

  const Value zero = in.Constant(0);
  const bool compares = access.update == ForInteger<kCompareAndSwap>(type);
  std::vector<Slot> data;
  for (const Value value : {in.Read(first + 1, type), compares ? in.Read(first + 2, type) : zero}) {
    data.insert(data.end(), {value.low, type.bytes == 8 ? value.high : zero.low});
  }
  const std::vector<Slot> old = NewWords(in, first * type.bytes);
  EmitAccess(in, AtomicHandler(type.bytes), access, address, data, old);
  if (first == 1) in.Write(0, type, UnpackElement(in, old, type, 0));
}

void RunFence(const Op& op, Warp& warp, LaneMask lanes) {
  warp.block().ordering().Fence(warp.index(), lanes, op.access);
}

void RunProxyFence(const Op& /*op*/, Warp& warp, LaneMask lanes) {
  warp.block().ordering().ProxyFence(warp.index(), lanes);
}

// fence, and the older membar.
void Fence(Instruction& in) {
  if (in.Take("proxy")) {
    in.Require({"async"});
    in.assembler().Effect(TakeSpace(in) == Space::kGlobal ? RunNothing : RunProxyFence);
    return;
  }
  if (in.Take("mbarrier_init")) {
    // It matters only to other blocks, whose use of an mbarrier is refused.
    in.Require({"release"});
    in.Require({"cluster"});
    in.assembler().Effect(RunNothing);
    return;
  }
  enum Kind : uint8_t { kAcquire, kRelease, kBoth };
  const int kind = in.TakeOneOf({"acquire", "release", "acq_rel", "sc"}).value_or(kBoth);
  const Reach reach = in.Take("gl") ? Reach::kDevice : TakeReach(in);
  if (reach == Reach::kNone) in.Fail("unsupported fence");
  in.assembler().Effect(RunFence).access = {
      .reach = reach, .acquire = kind != kRelease, .release = kind != kAcquire};
}

void ConvertAddress(Instruction& in) {
  const bool to_generic = !in.Take("to");
  const Space space = TakeSpace(in);
  in.Require({"u64"});
  if (space == Space::kGeneric) in.Fail("unsupported space");
  Value address = in.Read(1, kB64);
  if (space != Space::kGlobal && space != Space::kConst) {
    const uint64_t tag = space == Space::kLocal   ? kLocalTag
                         : space == Space::kParam ? kParameterTag
                                                  : kSharedTag;
    address.high = in.Constant(to_generic ? Tagged(tag, 0) : 0).high;
  }
  in.Write(0, kB64, address);
}

void MapToRank(Instruction& in) {
  in.Take("shared::cluster");
  const Type type = in.TakeType();
  Value address = in.Read(1, type);
  // A rank that the cluster lacks gives an address that is out of bounds.
  const auto map = [](uint32_t address, uint32_t rank) {
    return (address & kSharedOffsetMask) | (std::min(rank, 254U) + 1) << kRankShift;
  };
  address.low = in.Compute<uint32_t(uint32_t, uint32_t)>(map, {address, in.Read(2, kB32)}).low;
  in.Write(0, type, address);
}

// Hints.
void Prefetch(Instruction& in) {
  if (in.Take("global")) {
    in.Require({"L2"});
  } else {
    in.Require({"tensormap"});
    in.TakeOneOf({"param", "const"});
  }
  in.assembler().Effect(RunNothing, AddressWords(in, 0));
}

}  // namespace

Space TakeSpace(Instruction& in) {
  if (in.Take("global")) return Space::kGlobal;
  if (in.Take("const")) return Space::kConst;
  if (in.TakeOneOf({"shared", "shared::cta"})) return Space::kShared;
  if (in.Take("shared::cluster")) return Space::kSharedCluster;
  if (in.Take("local")) return Space::kLocal;
  if (in.TakeOneOf({"param", "param::entry", "param::func"})) return Space::kParam;
  return Space::kGeneric;
}

std::vector<Slot> AddressWords(Instruction& in, int index) {
  Access access;
  const Address address = ReadAddress(in, index, access);
  if (address.offset == 0) return address.words;
  const Value sum = in.Compute<uint64_t(uint64_t, uint64_t)>(
      std::plus(), {{address.words[0], address.words[1]}, in.Constant(address.offset)});
  return {sum.low, sum.high};
}

std::vector<Opcode> MemoryOpcodes() {
  return {
      {"ld", Load},        {"ldu", Load},          {"st", Store},     {"atom", Atomic},
      {"red", Atomic},     {"fence", Fence},       {"membar", Fence}, {"cvta", ConvertAddress},
      {"mapa", MapToRank}, {"prefetch", Prefetch},
  };
}

}  // namespace cinn_like::sim
