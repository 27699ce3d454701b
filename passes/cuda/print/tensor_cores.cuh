// The primitives of matmul kernels, which follow those of device.cuh. Each is one opcode of the
// kernel IR, and has its name.

DEVICE i32 uniform(i32 x) { return __shfl_sync(~0u, x, 0); }

DEVICE f32 fast_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Copies and multiplication by a warp ------------------------------------------------------------

template <int kBytes>
DEVICE void async_copy(void* to, const void* from, bool inside = true) {
  const u32 bytes = inside ? kBytes : 0;
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(in_shared(to)), "l"(from),
                 "r"(bytes)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(in_shared(to)), "l"(from),
                 "n"(kBytes), "r"(bytes)
                 : "memory");
}
// Before sm_80 there are no such copies, and so none to wait for.
DEVICE void commit_copies() {
  if constexpr (kArch >= 80) asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int kPending>
DEVICE void await_copies() {
  if constexpr (kArch >= 80) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

template <int kTransposed, class T>
DEVICE Vector<T, 16 / sizeof(T)> load_matrices(const T* row) {
  Vector<T, 16 / sizeof(T)> v;
#define LOAD(form)                                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])       \
               : "r"(in_shared(row))                                                      \
               : "memory")
  if constexpr (kTransposed)
    LOAD(".trans");
  else
    LOAD("");
#undef LOAD
  return v;
}

// The tensor cores would cut float32 off, and not round it.
DEVICE u32 to_tf32(u32 word) {
  asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(word));
  return word;
}

// One instruction, and the two smaller shapes that sm_75 has instead: 16 x 8 over 16 bytes of the
// sum, and for integers 8 x 8.
#define MMA(form, in)                                                                            \
  asm volatile("mma.sync.aligned." form                                                          \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                \
               : "+r"(c.word[0]), "+r"(c.word[1]), "+r"(c.word[2]), "+r"(c.word[3])              \
               : "r"(in(a.word[0])), "r"(in(a.word[1])), "r"(in(a.word[2])), "r"(in(a.word[3])), \
                 "r"(in(b.word[2 * kHalf])), "r"(in(b.word[2 * kHalf + 1])))
#define MMA_IN_HALVES(form, in)                                                                \
  _Pragma("unroll") for (int k = 0; k < 2; ++k) asm volatile(                                  \
      "mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" :        \
      "+r"(c.word[0]), "+r"(c.word[1]), "+r"(c.word[2]), "+r"(c.word[3]) : "r"(a.word[2 * k]), \
      "r"(a.word[2 * k + 1]), "r"(b.word[2 * kHalf + k]))
#define MMA_IN_QUARTERS(form, in)                                                            \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) asm volatile(                                \
      "mma.sync.aligned." form " {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(c.word[i % 2 * 2]), \
      "+r"(c.word[i % 2 * 2 + 1]) : "r"(a.word[i]), "r"(b.word[2 * kHalf + i / 2]))

// Phase barriers and tensor copies ---------------------------------------------------------------

template <int kArrivals>
DEVICE void init_phases(u64* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(in_shared(barrier)), "n"(kArrivals)
               : "memory");
}
DEVICE void publish_phases() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
DEVICE void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(in_shared(barrier)) : "memory");
}
DEVICE u32 in_peer(u64* own, u32 block) {
  u32 barrier;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(barrier) : "r"(in_shared(own)), "r"(block));
  return barrier;
}
DEVICE void arrive(u64* own, u32 block) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_peer(own, block))
               : "memory");
}
DEVICE void release_to_peer(u64* own, u32 block) {
  asm volatile(
      "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_peer(own, block))
      : "memory");
}
template <int kBytes>
DEVICE void arrive_expecting(u64* barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(in_shared(barrier)),
               "n"(kBytes)
               : "memory");
}
DEVICE void arrive_after_copies(u64* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(in_shared(barrier))
               : "memory");
}
#define AWAIT_PHASE(scope)                                \
  asm volatile(                                           \
      "{\n.reg .pred over;\n"                             \
      "waiting: mbarrier.try_wait.parity" scope           \
      ".shared::cta.b64 over, [%0], %1;\n"                \
      "@!over bra waiting;\n}" ::"r"(in_shared(barrier)), \
      "r"(parity)                                         \
      : "memory")
DEVICE void await_phase(u64* barrier, u32 parity) { AWAIT_PHASE(""); }
DEVICE void acquire_from_peers(u64* barrier, u32 parity) { AWAIT_PHASE(".acquire.cluster"); }
#undef AWAIT_PHASE

struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE void tensor_copy(void* to, u64* barrier, i32 x, i32 y, i32 z, const TensorMap& map) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
      "%3, %4}], [%5];" ::"r"(in_shared(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(in_shared(barrier))
      : "memory");
}
// To the same place, and for the same barrier, in each of these blocks of the cluster.
DEVICE void tensor_copy(void* to, u64* barrier, i32 x, i32 y, i32 z, u16 blocks,
                        const TensorMap& map) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(in_shared(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(in_shared(barrier)), "h"(blocks)
      : "memory");
}

template <class T>
DEVICE void store_matrices(void* row, Vector<T, 8> v) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(in_shared(row)),
      "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3])
      : "memory");
}
DEVICE void tensor_store(const void* from, i32 x, i32 y, i32 z, const TensorMap& map) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(x), "r"(y), "r"(z), "r"(in_shared(from))
      : "memory");
}
template <int kPending>
DEVICE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Multiplication by a warpgroup ------------------------------------------------------------------

template <int kCount>
DEVICE void set_registers() {
  if constexpr (kCount < 0)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(-kCount));
  else
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <class T>
struct Descriptor {
  u64 bits;
};
template <class T>
DEVICE Descriptor<T> descriptor(const T* start, u64 layout) {
  const u32 low = (u32)layout + ((in_shared(start) & 0x3ffff) >> 4);
  return {(layout >> 32 << 32) | low};
}

template <class T, int kLanes>
DEVICE Vector<T, kLanes> pin(Vector<T, kLanes> v) {
#pragma unroll
  for (u32& word : v.word) asm volatile("" : "+r"(word)::"memory");
  return v;
}
DEVICE void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void begin_mmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_mmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
DEVICE void await_mmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
