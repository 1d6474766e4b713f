// Non-maximum suppression in four launches, with nothing copied to the host:
//
//   sort_tiles    sorts each 1,024 scores in shared memory
//   merge_tiles   finds each box's rank among all tiles, and moves the box there
//   find_overlaps compares chunks of 64 sorted boxes, upper triangle only, into bitmasks
//   sweep         walks the chunks in order, in one block, and lists the survivors

#include "common.cuh"

namespace cudalock::nms {

using Key = unsigned long long;   // the score, falling, above the index, rising
using Bits = unsigned long long;  // one bit for each box of a chunk

constexpr int kTile = 1024;
constexpr int kMergeThreads = 128;
constexpr int kChunk = 64;
constexpr int kStrip = 32;
constexpr int kSweepThreads = 1024;
constexpr int kSweepRows = 16;  // loads that a thread of the sweep has in flight
// The sweep holds a bit for each box in the 48 KiB of shared memory that every GPU grants.
constexpr int kMaxBoxes = 48 * 1024 * 8;

struct Job {
  int count, tiles, chunks;
  float threshold;
  const float* boxes;
  const float* scores;
  const int64_t* classes;
  int64_t* keep;
  int64_t* kept;

  Key* keys;
  // The rest of the workspace is indexed by rank.
  int* order;
  float4* sorted_boxes;
  int64_t* sorted_classes;
  Bits* earlier;  // the boxes before this one in its own chunk that overlap it
  Bits* later;    // for each later chunk, its boxes that this one overlaps
};

// In `later`, each box of a chunk has a row with a column for every later chunk. A chunk's rows are
// cut into strips of 32 columns, which makes the distance between rows a constant. The chunks with
// the shortest rows come first. This gives the word at row 0 and `column` of such a chunk.
__host__ __device__ inline int64_t column_start(int columns, int column) {
  // The sum of ceil(i / kStrip) for every i below `columns`.
  const unsigned whole = (columns - 1u) / kStrip;
  const unsigned rest = (columns - 1u) % kStrip;
  const unsigned strips =
      (whole + 1) * (whole * kStrip / 2 + rest) + static_cast<unsigned>(column) / kStrip;
  return int64_t{strips} * (kChunk * kStrip) + static_cast<unsigned>(column) % kStrip;
}

__device__ inline Bits first_bits(int count) {
  return count >= kChunk ? ~Bits{0} : (Bits{1} << count) - 1;
}

// NaN ranks above every number, as in torch, and the two zeros are equal.
__device__ inline Key sort_key(float score, int index) {
  constexpr unsigned kSign = 0x80000000u;
  const unsigned bits = score == 0.0f ? 0 : __float_as_uint(score);
  const unsigned falling = (bits & kSign) ? bits : ~bits & ~kSign;
  return Key{isnan(score) ? 0 : falling} << 32 | static_cast<unsigned>(index);
}

// A bitonic sort. The last tile is filled with keys that sort after every real one.
__global__ void __launch_bounds__(kTile / 2) sort_tiles(Job job) {
  __shared__ Key keys[kTile];
  const int first = blockIdx.x * kTile;
  for (int slot = threadIdx.x; slot < kTile; slot += kTile / 2) {
    const int index = first + slot;
    keys[slot] = index < job.count ? sort_key(job.scores[index], index) : ~Key{0};
  }
  for (int run = 2; run <= kTile; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();  // This step's pairs were written by other threads.
      const int low = 2 * threadIdx.x - (threadIdx.x & (gap - 1));
      const Key a = keys[low];
      const Key b = keys[low + gap];
      const bool rising = (low & run) == 0;
      if ((a > b) == rising) {
        keys[low] = b;
        keys[low + gap] = a;
      }
    }
  }
  __syncthreads();  // So were the keys that this thread copies out.
  for (int slot = threadIdx.x; slot < kTile; slot += kTile / 2) job.keys[first + slot] = keys[slot];
}

__device__ inline int count_smaller(const Key* tile, Key key) {
  int count = 0;
#pragma unroll
  for (int step = kTile / 2; step > 0; step /= 2) {
    if (__ldg(tile + count + step - 1) < key) count += step;
  }
  return count + (__ldg(tile + count) < key);
}

// Keys are distinct, so a key's rank is the number of smaller ones.
__global__ void __launch_bounds__(kMergeThreads) merge_tiles(Job job) {
  const int slot = blockIdx.x * kMergeThreads + threadIdx.x;
  if (slot >= job.count) return;
  const Key key = job.keys[slot];
  int rank = 0;
#pragma unroll 4
  for (int tile = 0; tile < job.tiles; ++tile) rank += count_smaller(job.keys + tile * kTile, key);

  const int index = static_cast<int>(key & 0xffffffffu);
  const float* box = job.boxes + 4 * index;
  job.sorted_boxes[rank] = make_float4(box[0], box[1], box[2], box[3]);
  job.order[rank] = index;
  if (job.classes != nullptr) job.sorted_classes[rank] = job.classes[index];
}

// The intrinsics keep products out of fused multiply-adds, so this rounds as a CPU does.
__device__ inline float iou(float4 a, float4 b) {
  const float width = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0.0f);
  const float height = fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0.0f);
  const float overlap = __fmul_rn(width, height);
  const float areas = __fmul_rn(a.z - a.x, a.w - a.y) + __fmul_rn(b.z - b.x, b.w - b.y);
  return overlap / (areas - overlap);
}

// A block compares two chunks. The triangle of pairs is folded into a rectangle: each line of
// `chunks + 1` blocks holds one long row from the top and one short row from the bottom.
__global__ void __launch_bounds__(kChunk) find_overlaps(Job job) {
  const int line = blockIdx.x / (job.chunks + 1);
  const int place = blockIdx.x % (job.chunks + 1);
  const bool top = place < job.chunks - line;
  const int chunk = top ? line : job.chunks - 1 - line;
  const int other = top ? line + place : place - 1;
  if (!top && chunk == line) return;  // The middle row has no partner.

  __shared__ float4 others[kChunk];
  const int row = threadIdx.x;
  const int first_other = other * kChunk;
  others[row] = job.sorted_boxes[min(first_other + row, job.count - 1)];
  __syncthreads();  // Every thread reads all of `others`.

  const int rank = chunk * kChunk + row;
  if (rank >= job.count) return;
  const float4 box = job.sorted_boxes[rank];

  // Few pairs touch at all. Four comparisons find them, and only those pay for a division.
  Bits touching = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    const float4 b = others[i];
    if ((box.x < b.z) & (b.x < box.z) & (box.y < b.w) & (b.y < box.w)) touching |= Bits{1} << i;
  }
  touching &= first_bits(chunk == other ? row : job.count - first_other);

  Bits overlapping = 0;
  for (; touching != 0; touching &= touching - 1) {
    const int i = __ffsll(touching) - 1;
    if (job.classes != nullptr && job.sorted_classes[rank] != job.sorted_classes[first_other + i]) {
      continue;
    }
    if (iou(box, others[i]) > job.threshold) overlapping |= Bits{1} << i;
  }

  if (chunk == other) {
    job.earlier[rank] = overlapping;
  } else {
    job.later[column_start(job.chunks - chunk - 1, other - chunk - 1) + row * kStrip] = overlapping;
  }
}

// One of the two boxes of a chunk that a lane of the sweep's first warp decides.
struct Candidate {
  Bits earlier;
  int index;
};

__device__ inline Candidate load_candidate(const Job& job, int rank) {
  if (rank >= job.count) return {0, 0};
  return {__ldg(job.earlier + rank), __ldg(job.order + rank)};
}

// A box survives if no earlier survivor overlaps it. Applying that rule to all boxes at once fixes
// at least one more each round, and takes only as many rounds as the longest chain of overlaps.
__device__ inline Bits settle_chunk(Bits alive, Candidate low, Candidate high) {
  Bits survivors = alive;
  while (true) {
    const Bits low_free = __ballot_sync(kAllLanes, (low.earlier & survivors) == 0);
    const Bits high_free = __ballot_sync(kAllLanes, (high.earlier & survivors) == 0);
    const Bits next = alive & (high_free << kWarpSize | low_free);
    if (next == survivors) return survivors;
    survivors = next;
  }
}

__device__ inline void list_if_kept(int64_t* keep, Bits survivors, int bit, Candidate candidate) {
  if (survivors >> bit & 1) keep[__popcll(survivors & first_bits(bit))] = candidate.index;
}

// Marks what the survivors of `chunk` overlap. Neighbouring threads read neighbouring words.
__device__ inline void drop_later(const Job& job, int chunk, Bits survivors, Bits* dropped) {
  constexpr int kColumns = kSweepThreads / (kChunk / kSweepRows);
  const int row_length = job.chunks - chunk - 1;
  const int first_row = threadIdx.x / kColumns * kSweepRows;
  const unsigned rows = static_cast<unsigned>(survivors >> first_row);
#pragma unroll 1
  for (int column = threadIdx.x % kColumns; column < row_length; column += kColumns) {
    const Bits* words = pinned(job.later + column_start(row_length, column) + first_row * kStrip);
    // Loads first and ORs after: an OR under each condition would wait for each load in turn.
    Bits loaded[kSweepRows];
#pragma unroll
    for (int row = 0; row < kSweepRows; ++row) {
      loaded[row] = (rows >> row & 1) ? __ldg(words + row * kStrip) : 0;
    }
    Bits overlapped = 0;
#pragma unroll
    for (int row = 0; row < kSweepRows; ++row) overlapped |= loaded[row];
    if (overlapped != 0) atomicOr(dropped + chunk + 1 + column, overlapped);
  }
}

__global__ void __launch_bounds__(kSweepThreads, 1) sweep(Job job) {
  // A chunk's word holds its dropped boxes until its turn comes, and its survivors after.
  extern __shared__ Bits state[];
  const int thread = threadIdx.x;
  for (int chunk = thread; chunk < job.chunks; chunk += kSweepThreads) state[chunk] = 0;

  const bool decides = thread < kWarpSize;
  Candidate low{}, high{};
  if (decides) {
    low = load_candidate(job, thread);
    high = load_candidate(job, thread + kWarpSize);
  }
  int kept = 0;
  for (int chunk = 0; chunk < job.chunks; ++chunk) {
    __syncthreads();  // Every earlier chunk has marked what it drops from this one.
    if (decides) {
      const Bits dropped = __shfl_sync(kAllLanes, thread == 0 ? state[chunk] : 0, 0);
      const Bits alive = ~dropped & first_bits(job.count - chunk * kChunk);
      const Bits survivors = settle_chunk(alive, low, high);
      if (thread == 0) state[chunk] = survivors;
      list_if_kept(job.keep + kept, survivors, thread, low);
      list_if_kept(job.keep + kept, survivors, thread + kWarpSize, high);
      low = load_candidate(job, (chunk + 1) * kChunk + thread);
      high = load_candidate(job, (chunk + 1) * kChunk + thread + kWarpSize);
    }
    __syncthreads();  // The other warps learn the survivors.
    const Bits survivors = state[chunk];
    kept += __popcll(survivors);
    drop_later(job, chunk, survivors, state);
  }

  for (int slot = kept + thread; slot < job.count; slot += kSweepThreads) job.keep[slot] = -1;
  if (thread == 0) *job.kept = kept;
}

static Job plan(const cudalock_nms_shape& shape, Arena& arena) {
  Job job{};
  job.count = static_cast<int>(shape.boxes);
  job.tiles = ceil_div(job.count, kTile);
  job.chunks = ceil_div(job.count, kChunk);
  job.threshold = shape.iou_threshold;
  job.keys = arena.take<Key>(job.tiles * kTile);
  job.order = arena.take<int>(job.count);
  job.sorted_boxes = arena.take<float4>(job.count);
  job.sorted_classes = arena.take<int64_t>(job.count);
  job.earlier = arena.take<Bits>(job.count);
  job.later = arena.take<Bits>(job.chunks > 0 ? column_start(job.chunks, 0) : 0);
  return job;
}

static cudaError_t run(const Job& job, void* stream) {
  const int pairs = (job.chunks + 1) * ceil_div(job.chunks, 2);
  CUDALOCK_TRY(launch(sort_tiles, job.tiles, kTile / 2, stream, job));
  CUDALOCK_TRY(launch(merge_tiles, ceil_div(job.count, kMergeThreads), kMergeThreads, stream, job));
  CUDALOCK_TRY(launch(find_overlaps, pairs, kChunk, stream, job));
  return launch(sweep, 1, kSweepThreads, stream, job, job.chunks * sizeof(Bits));
}

}  // namespace cudalock::nms

using namespace cudalock;

const char* cudalock_nms_shape_error(const cudalock_nms_shape* shape) {
  if (!in_range(shape->boxes, 0, nms::kMaxBoxes)) return "`boxes` must number at most 393,216";
  if (!(shape->iou_threshold >= 0.0f)) return "`iou_threshold` must be 0 or more";
  return nullptr;
}

uint64_t cudalock_nms_workspace_bytes(const cudalock_nms_shape* shape) {
  Arena arena;
  if (cudalock_nms_shape_error(shape) == nullptr) nms::plan(*shape, arena);
  return arena.used();
}

int cudalock_nms(const cudalock_nms_shape* shape, const float* boxes, const float* scores,
                 const int64_t* classes, int64_t* keep, int64_t* kept, cudalock_queue queue) {
  if (cudalock_nms_shape_error(shape) != nullptr) return cudaErrorInvalidValue;
  if (shape->boxes == 0) return clear(kept, 1, queue.stream);
  return with_workspace(queue, cudalock_nms_workspace_bytes(shape), [&](Arena arena) {
    nms::Job job = nms::plan(*shape, arena);
    job.boxes = boxes;
    job.scores = scores;
    job.classes = classes;
    job.keep = keep;
    job.kept = kept;
    return nms::run(job, queue.stream);
  });
}
