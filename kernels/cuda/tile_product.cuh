// A block of 128 threads computes a 128 x 64 tile of a matrix product, in plain f32.
//
// The operands are never whole matrices in memory. Each comes from a source that yields "quads",
// four neighbours in a row, in three steps that run one stage apart so that arithmetic hides the
// wait for memory:
//
//   Plan plan(int row, int quad)   finds the data; a place outside the matrix must give zeros
//   Loaded load(Plan)              starts reading it
//   float4 finish(Loaded)          turns it into the quad
#pragma once

#include "common.cuh"

namespace cudalock::tile {

constexpr int kThreads = 128;
constexpr int kM = 128;
constexpr int kN = 64;
constexpr int kStageDepth = 16;
constexpr int kQuad = 4;

// The padding of each row spreads a warp's accesses over all banks.
template <int Width>
using Panel = float[kStageDepth][Width + 8];

union alignas(16) Shared {
  struct {
    Panel<kM> a;
    Panel<kN> b;
  } stages[2];
  float4 result[kN][kM / kQuad + 1];
};

// Which way the rows of a source, and so its quads, run.
enum class Rows { kAlongDepth, kAlongTile };

// Carries one operand from its source through registers to shared memory.
template <int Width, Rows Direction, typename Source>
class Operand {
 public:
  // `first` is where the tile begins along M or N, in elements.
  __device__ Operand(const Source& source, int first) : source_(source), first_(first) {}

  __device__ void plan(int stage) {
    const int depth = stage * kStageDepth;
    const int first_row = kAlongDepth ? first_ : depth;
    const int first_quad = (kAlongDepth ? depth : first_) / kQuad;
#pragma unroll
    for (int i = 0; i < kShare; ++i)
      plans_[i] = source_.plan(first_row + row(i), first_quad + quad());
  }

  __device__ void load() {
#pragma unroll
    for (int i = 0; i < kShare; ++i) loaded_[i] = source_.load(plans_[i]);
  }

  __device__ void store(Panel<Width>& panel) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const float4 value = source_.finish(loaded_[i]);
      if constexpr (kAlongDepth) {
        panel[slot(quad(), 0)][row(i)] = value.x;
        panel[slot(quad(), 1)][row(i)] = value.y;
        panel[slot(quad(), 2)][row(i)] = value.z;
        panel[slot(quad(), 3)][row(i)] = value.w;
      } else {
        reinterpret_cast<float4*>(panel[slot(row(i) / kQuad, row(i) % kQuad)])[quad()] = value;
      }
    }
  }

 private:
  static constexpr bool kAlongDepth = Direction == Rows::kAlongDepth;
  static constexpr int kRowQuads = (kAlongDepth ? kStageDepth : Width) / kQuad;
  static constexpr int kShare = Width * kStageDepth / kQuad / kThreads;

  __device__ static int quad() { return threadIdx.x % kRowQuads; }
  __device__ static int row(int i) { return threadIdx.x / kRowQuads + i * (kThreads / kRowQuads); }
  // A sum can take its terms in any order. This one frees the transposing store of bank conflicts.
  __device__ static int slot(int quad, int element) {
    return element * (kStageDepth / kQuad) + quad;
  }

  const Source source_;
  const int first_;
  typename Source::Plan plans_[kShare];
  typename Source::Loaded loaded_[kShare];
};

// A row-major matrix of quads.
struct Matrix {
  using Plan = int2;
  using Loaded = float4;

  const float4* data;
  int rows, quads, stride;

  __device__ Plan plan(int row, int quad) const { return {quad, row}; }
  __device__ Loaded load(Plan at) const {
    const uint64_t row_start =
        uint64_t{static_cast<unsigned>(at.y)} * static_cast<unsigned>(stride);
    return at.y < rows && at.x < quads ? __ldg(data + at.x + row_start) : float4{};
  }
  __device__ float4 finish(Loaded value) const { return value; }
};

// A thread owns 8 x 8 results: a quad in each half of the tile, along each axis.
constexpr int kOwned = 2 * kQuad;

template <int Width>
__device__ inline void read_owned(const float* row, int quad, float (&values)[kOwned]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float4 value = reinterpret_cast<const float4*>(row + half * Width / 2)[quad];
    values[half * kQuad + 0] = value.x;
    values[half * kQuad + 1] = value.y;
    values[half * kQuad + 2] = value.z;
    values[half * kQuad + 3] = value.w;
  }
}

// Sums stages `first` up to `end` into `shared.result`, which every thread may then read.
template <typename A, typename B>
__device__ inline void multiply(Shared& shared, A a, B b, int first, int end) {
  // Neighbouring lanes pair up on both operands, so that shared memory serves them by broadcast.
  const int quad_m = threadIdx.x / 16 * 2 + threadIdx.x % 2;
  const int quad_n = threadIdx.x / 2 % 8;
  float sums[kOwned][kOwned] = {};

  a.plan(first);
  b.plan(first);
#pragma unroll 1
  for (int next = first; next <= end; ++next) {
    if (next < end) {
      a.load();
      b.load();
      a.plan(next + 1);
      b.plan(next + 1);
    }
    if (next > first) {
      const auto& stage = shared.stages[(next - 1) & 1];
#pragma unroll
      for (int k = 0; k < kStageDepth; ++k) {
        float from_a[kOwned], from_b[kOwned];
        read_owned<kM>(stage.a[k], quad_m, from_a);
        read_owned<kN>(stage.b[k], quad_n, from_b);
#pragma unroll
        for (int n = 0; n < kOwned; ++n) {
#pragma unroll
          for (int m = 0; m < kOwned; ++m) sums[n][m] += from_a[m] * from_b[n];
        }
      }
    }
    if (next < end) {
      a.store(shared.stages[next & 1].a);
      b.store(shared.stages[next & 1].b);
    }
    __syncthreads();  // One buffer is now full, and the other is free to be overwritten.
  }

#pragma unroll
  for (int n = 0; n < kOwned; ++n) {
    float4* row = shared.result[n / kQuad * (kN / 2) + quad_n * kQuad + n % kQuad];
    row[quad_m] = {sums[n][0], sums[n][1], sums[n][2], sums[n][3]};
    row[quad_m + kM / kQuad / 2] = {sums[n][4], sums[n][5], sums[n][6], sums[n][7]};
  }
  __syncthreads();  // Callers read the result in another arrangement.
}

}  // namespace cudalock::tile
