// Scalar instructions at the edges that the PTX ISA defines, and instructions that it does not.
#include <bit>
#include <cmath>

#include "hlir/dtype.h"
#include "tests/runtime/sim/rig.h"

namespace cinn_like {
namespace {

struct Case {
  // Leaves its result in one of %p0, %h0, %r0 and %d0.
  const char* code;
  uint64_t expected;
};

void ExpectResults(std::initializer_list<Case> cases) {
  for (const auto& [code, expected] : cases) {
    Rig rig;
    const std::string body =
        absl::StrCat("mov.pred %p0, 0; mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %d0, 0;", code, R"(;
        selp.b64 %d1, 1, %d0, %p0;
        cvt.u64.u16 %d2, %h0; or.b64 %d1, %d1, %d2;
        cvt.u64.u32 %d2, %r0; or.b64 %d1, %d1, %d2;
        st.global.b64 [%out], %d1;)");
    const KernelArgument out = rig.Output<uint64_t>(1);
    ASSERT_THAT(rig.Run(KernelWith(body), "k", {.arguments = {out, Number(0)}}), Succeeds())
        << code;
    const uint64_t actual = rig.Read<uint64_t>(out)[0];
    EXPECT_EQ(actual, expected) << code << " gave 0x" << std::hex << actual;
  }
}

TEST(Instructions, IntegerArithmeticWraps) {
  ExpectResults({
      {"add.s32 %r0, 0x7fffffff, 1", 0x80000000},
      {"add.sat.s32 %r0, 0x7fffffff, 1", 0x7fffffff},
      {"sub.sat.s32 %r0, -2, 0x7fffffff", 0x80000000},
      {"sub.u16 %h0, 1, 2", 0xffff},
      {"mul.lo.u16 %h0, 0xffff, 0xffff", 1},
      {"mul.hi.s16 %h0, -2, 3", 0xffff},
      {"mul.hi.s32 %r0, -2, 3", 0xffffffff},
      {"mul.hi.u32 %r0, -2, 3", 2},
      {"mul.hi.u64 %d0, -1, -1", 0xfffffffffffffffe},
      {"mul.hi.s64 %d0, -1, -1", 0},
      {"mul.wide.s32 %d0, -2, 3", 0xfffffffffffffffa},
      {"mul.wide.u16 %r0, 0xffff, 0xffff", 0xfffe0001},
      {"mad.wide.u32 %d0, -1, 2, 0x100000002", 0x300000000},
      {"dp2a.lo.u32.u32 %r0, 0xffff0002, 0x09090103, 1", 0x10006},
      {"dp2a.hi.s32.u32 %r0, 0xffff0002, 0xff030909, 250", 1},
      {"dp4a.u32.s32 %r0, 0x80030201, 0xff010101, 256", 134},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"rem.s32 %r0, -7, 2", 0xffffffff},
      {"div.s32 %r0, 0x80000000, -1", 0x80000000},
      {"rem.s64 %d0, 0x8000000000000000, -1", 0},
      {"div.u32 %r0, 5, -1", 0},
      {"div.u64 %d0, 5, 0", ~0ULL},
      {"min.s16 %h0, -1, 1", 0xffff},
      {"min.u16 %h0, -1, 1", 1},
      {"abs.s32 %r0, 0x80000000", 0x80000000},
      {"neg.s64 %d0, 1", ~0ULL},
      {"add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 4, 0", 5},
      {"sub.cc.u64 %d1, 0, 1; subc.u64 %d0, 4, 1", 2},
      {"mad.lo.cc.u32 %r1, -1, 2, 2; madc.hi.u32 %r0, -1, 2, 0", 2},
  });
}

TEST(Instructions, ShiftsAndBitFields) {
  ExpectResults({
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, -8, 100", 0xffffffff},
      {"shr.u64 %d0, -8, 64", 0},
      {"shr.s16 %h0, 0x8000, 4", 0xf800},
      {"shf.l.wrap.b32 %r0, 0xabcdef01, 0x12345678, 40", 0x345678ab},
      {"shf.r.clamp.b32 %r0, 0xabcdef01, 0x12345678, 40", 0x12345678},
      {"bfe.u32 %r0, 0xabcd1234, 20, 8", 0xbc},
      {"bfe.s32 %r0, 0xabcd1234, 20, 8", 0xffffffbc},
      {"bfe.s32 %r0, 0xabcd1234, 28, 8", 0xfffffffa},
      {"bfe.s64 %d0, -1, 3, 0", 0},
      {"bfi.b32 %r0, 0xfff, 0x11111111, 28, 8", 0xf1111111},
      {"bfi.b64 %d0, 0xab, 5, 32, 32", 0xab00000005},
      {"prmt.b32 %r0, 0x33221100, 0x77e65544, 0x1e74", 0x11ff7744},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a},
      {"not.b16 %h0, 0xff", 0xff00},
      {"not.pred %p0, %p0", 1},
      {"brev.b32 %r0, 6", 0x60000000},
      {"popc.b64 %r0, -1", 64},
      {"clz.b32 %r0, 0", 32},
      {"bfind.s32 %r0, -5", 2},
      {"bfind.shiftamt.u32 %r0, 1", 31},
      {"mov.b64 %d0, {1, 2, 3, 4}", 0x0004000300020001},
      {"mov.b32 {_, %h0}, 0x12345678", 0x1234},
      {"{ .reg .b32 %r0; mov.b32 %r0, 9; }", 0},
  });
}

TEST(Instructions, FloatsRoundFlushAndSaturateAsAsked) {
  ExpectResults({
      {"add.rn.f32 %r0, 0f3f800000, 0f33800000", 0x3f800000},
      {"add.rp.f32 %r0, 0f3f800000, 0f33800000", 0x3f800001},
      {"sub.rz.f32 %r0, 0f3f800000, 0f30000000", 0x3f7fffff},
      {"sub.rm.f32 %r0, 0f3f800000, 0f3f800000", 0x80000000},
      {"mul.rz.f32 %r0, 0f7f000000, 0f7f000000", 0x7f7fffff},
      {"fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002", 0x28800000},
      {"fma.rm.f32 %r0, 0f30000000, 0fb0000000, 0f3f800000", 0x3f7fffff},
      {"div.rp.f64 %d0, 1.0, 3.0", 0x3fd5555555555556},
      {"sqrt.rz.f64 %d0, 2.0", 0x3ff6a09e667f3bcc},
      {"mul.f32 %r0, 0f80800000, 0.5", 0x80400000},
      {"mul.ftz.f32 %r0, 0f80800000, 0.5", 0x80000000},
      {"mul.ftz.f32 %r0, 0f00400000, 4.0", 0},
      {"add.sat.f32 %r0, 0.75, 0.75", 0x3f800000},
      {"add.sat.f32 %r0, 0f7fc00000, 0.75", 0},
      {"sub.f32 %r0, 0f7f800000, 0f7f800000", 0x7fffffff},
      {"max.f32 %r0, 0f7fc00000, 1.0", 0x3f800000},
      {"max.NaN.f32 %r0, 1.0, 0f7fc00000", 0x7fffffff},
      {"min.NaN.f32 %r0, 0f7fc00000, 1.0", 0x7fffffff},
      {"max.f32 %r0, 0f00000000, 0f80000000", 0},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 1.0, 0.5, 2.0", 0x40000000},
      {"copysign.f32 %r0, -2.0, 1.0", 0xbf800000},
      {"ex2.approx.f32 %r0, -127.0", 0x00400000},
      {"ex2.approx.ftz.f32 %r0, -127.0", 0},
      {"lg2.approx.f32 %r0, 8.0", 0x40400000},
      {"tanh.approx.f32 %r0, 0fff800000", 0xbf800000},
      {"div.approx.f32 %r0, 0f7f000000, 0f7f000000", 0},
      {"div.full.f32 %r0, 0f7f000000, 0f7f000000", 0x3f800000},
      {"rcp.approx.ftz.f64 %d0, 3.0", 0x3fd5555500000000},
      {"mov.b32 %r1, 0x3c004000; add.f16x2 %r0, %r1, %r1", 0x40004400},
      // 1.5 * (1 + 2^-7) is a tie, which the tiny addend breaks downwards.
      {"mov.b16 %h1, 0x3fc0; mov.b16 %h2, 0x3f81; mov.b16 %h3, 0x8080; fma.rn.bf16 %h0, %h1, %h2, "
       "%h3",
       0x3fc1},
  });
}

TEST(Instructions, ComparisonsKnowSignsAndNaN) {
  ExpectResults({
      {"setp.lt.s32 %p0, -1, 1", 1},
      {"setp.lo.u32 %p0, -1, 1", 0},
      {"setp.ne.f32 %p0, 0f7fc00000, 1.0", 0},
      {"setp.neu.f32 %p0, 0f7fc00000, 1.0", 1},
      {"setp.eq.f64 %p0, 0.0, -0.0", 1},
      {"setp.gt.ftz.f32 %p0, 0f00000001, 0.0", 0},
      {"setp.gt.and.s16 %p1|%p0, 1, 2, !%p0", 1},
      {"setp.eq.xor.b64 %p0, 1, 1, !%p0", 0},
      {"set.lt.f32.s32 %r0, 1, 2", 0x3f800000},
      {"testp.finite.f32 %p0, 0f7f800000", 0},
      {"testp.subnormal.f32 %p0, 0f00000001", 1},
  });
}

TEST(Instructions, ConversionsRoundOnceAndClamp) {
  ExpectResults({
      {"cvt.s32.s8 %r0, 0x180", 0xffffff80},
      {"cvt.s8.s32 %r0, 0x180", 0xffffff80},
      {"cvt.u64.s16 %d0, 0x8000", 0xffffffffffff8000},
      {"cvt.s64.u32 %d0, -1", 0xffffffff},
      {"cvt.sat.u8.s32 %h0, 300", 255},
      {"cvt.sat.s32.u64 %r0, -1", 0x7fffffff},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rmi.s32.f32 %r0, -0.5", 0xffffffff},
      {"cvt.rpi.ftz.s32.f32 %r0, 0f00000001", 0},
      {"cvt.rzi.s32.f32 %r0, 0f4f000000", 0x7fffffff},
      {"cvt.rzi.u32.f32 %r0, -3.0", 0},
      {"cvt.rzi.u64.f64 %d0, 0d43f0000000000000", ~0ULL},
      {"cvt.rzi.s32.f32 %r0, 0f7fc00000", 0},
      {"cvt.rzi.s64.f32 %d0, 0f7fc00000", 0x8000000000000000},
      {"cvt.rzi.s32.f64 %r0, 0d7ff8000000000000", 0x80000000},
      {"cvt.rn.f32.s32 %r0, 0x1000001", 0x4b800000},
      {"cvt.rp.f32.s32 %r0, 0x1000001", 0x4b800001},
      {"cvt.rz.f32.u64 %r0, -1", 0x5f7fffff},
      {"cvt.rm.f32.u32 %r0, 0", 0},
      {"cvt.rn.bf16.u64 %h0, 0x8080000000000001", 0x5f01},
      {"cvt.rz.f32.f64 %r0, 0d3fefffffffffffff", 0x3f7fffff},
      {"cvt.rn.f16.f64 %h0, 0d3ff0020000000001", 0x3c01},
      {"cvt.rn.bf16.f64 %h0, 0d3ff0100000000001", 0x3f81},
      {"cvt.rz.f16.f32 %h0, 100000.0", 0x7bff},
      {"cvt.rm.f16.f32 %h0, 0f80000001", 0x8001},
      {"cvt.rn.f16.f32 %h0, 0fffc00000", 0x7fff},
      {"cvt.rn.f16x2.f32 %r0, 1.0, -2.0", 0x3c00c000},
      {"cvt.rn.relu.bf16x2.f32 %r0, 1.0, -2.0", 0x3f800000},
      {"cvt.sat.f32.f32 %r0, -2.0", 0},
      {"cvt.rzi.f64.f64 %d0, -0.5", 0x8000000000000000},
  });
}

TEST(Instructions, NarrowLoadsExtendAndVectorsPack) {
  ExpectResults({
      {"st.shared.u8 [array], 0x180; ld.shared.s8 %d0, [array]", 0xffffffffffffff80},
      {"st.shared.v4.u8 [array], {1, 2, 3, 4}; ld.shared.u32 %r0, [array]", 0x04030201},
      {"st.shared.u64 [array+8], 0x8001000200030004; ld.shared.v4.s16 {_, _, _, %r0}, [array+8]",
       0xffff8001},
      {"cvta.shared.u64 %d1, array; st.u32 [%d1+4], 7; ld.shared.u32 %r0, [array+4]", 7},
      {"st.shared.u32 [array], 5; atom.shared.cas.b32 %r1, [array], 5, 9; ld.shared.u32 %r0, "
       "[array]",
       9},
      {"st.shared.u32 [array], 0; red.shared.dec.u32 [array], 6; ld.shared.u32 %r0, [array]", 6},
      {"st.shared.u64 [array], 3; red.shared.min.s64 [array], -1; ld.shared.u64 %d0, [array]",
       ~0ULL},
  });
}

// Every 16-bit value, with each float32 that is halfway to the next one and that one's neighbours.
TEST(Instructions, SixteenBitConversionsAgreeWithTheHost) {
  for (const bool brain : {false, true}) {
    const auto widen = brain ? FromBF16Bits : FromF16Bits;
    const auto narrow = brain ? ToBF16Bits : ToF16Bits;
    std::vector<float> values;
    for (int bits = 0; bits < 0xffff; ++bits) {
      const float middle = widen(bits) / 2 + widen(bits + 1) / 2;
      if (std::isnan(middle)) continue;
      values.insert(values.end(), {widen(bits), std::nextafter(middle, 0.0F), middle,
                                   std::nextafter(middle, 2 * middle)});
    }
    values.resize((values.size() + 127) / 128 * 128, 65520);
    const char* type = brain ? "bf16" : "f16";
    Rig rig;
    const KernelArgument out = rig.Output<float>(values.size());
    const std::string body =
        absl::StrCat("mad.wide.u32 %d0, %i, 4, %in; ld.global.f32 %r0, [%d0]; cvt.rn.", type,
                     ".f32 %h0, %r0; cvt.f32.", type, " %r0, %h0; st.global.f32 [%mine], %r0;");
    ASSERT_THAT(rig.Run(KernelWith(body), "k",
                        {.grid = {std::ssize(values) / 128},
                         .block = {128},
                         .arguments = {out, rig.Input(values)}}),
                Succeeds());
    const std::vector<uint32_t> results = rig.Read<uint32_t>(out);
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(results[i], std::bit_cast<uint32_t>(widen(narrow(values[i])))) << type << values[i];
    }
  }
}

TEST(Instructions, WhatIsNotUnderstoodIsAnErrorEvenIfUnreachable) {
  const std::pair<const char*, const char*> cases[] = {
      {"fns.b32 %r0, 1, 2, 3;", "kernel 'k': PTX line 10: 'fns.b32': unknown instruction"},
      {"max.xorsign.abs.f32 %r0, 1.0, 2.0;", "unknown modifier .xorsign"},
      {"add.ftz.f64 %d0, 1.0, 2.0;", "unknown modifier .ftz"},
      {"cvt.f32.f64 %r0, 1.0;", "needs one of .rn"},
      {"add.u8 %h0, 1, 2;", "unsupported type"},
      {"add.u32 %r0, 1;", "too few operands"},
      {"add.u32 %r0, 1, 2, 3;", "too many operands"},
      {"add.u64 %d0, %r0, 1;", "%r0 is too narrow"},
      {"mov.u32 %r8, 1;", "'%r8' is not a register"},
      {"mov.u32 %r0, %clock;", "unknown name %clock"},
      {"bra nowhere;", "unknown label nowhere"},
      {"call missing;", "no definition of missing"},
      {"ld.global.v4.u32 {%r0, %r1}, [%in];", "unsupported vector"},
      {"add.u32 %r0, 1 2;", "PTX line 10: expected ';' but found '2'"},
      {".sreg .u32 %x;", "PTX line 10: expected"},
  };
  for (const auto& [code, message] : cases) {
    EXPECT_THAT(Rig().RunBody(absl::StrCat("ret; ", code)), FailsWith(message)) << code;
  }
}

TEST(Instructions, TruncatedTextIsAnError) {
  const std::string ptx = KernelWith("st.global.v2.u32 [%out+8], {%t, 0x1f}; /* the end */");
  Simulator simulator(H100());
  for (size_t length = 0; length < ptx.size(); ++length) {
    EXPECT_FALSE(simulator.Load({"k", absl::string_view(ptx).substr(0, length)}).ok()) << length;
  }
}

}  // namespace
}  // namespace cinn_like
