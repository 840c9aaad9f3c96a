// File rows to slabs, on the GPU, so that loading runs at the speed of the bus.
#include "backends/cuda/kernels/slab.cuh"
#include "base/row_reader.h"

namespace quern::cuda {
namespace {

constexpr int kThreads = 256;

// Where pair `slot` of a word keeps an FP4 code. A bf16 wants the sign at bit 15 and the rest at
// bits 8 to 6; three codes get there with one shift, and the fourth takes the bits left over.
__device__ uint32_t fp4_bits(int code, int slot) {
  const int sign = code >> 3;
  if (slot < 3) return (sign << 15 | (code & 7) << 6) >> 3 * slot;
  return sign << 14 | (code & 6) << 9 | (code & 1) << 13;
}

// One lane's share of one slab.
class SlabWriter {
 public:
  __device__ SlabWriter(const RepackParams& params, int tile, int slab)
      : params_(params),
        codes_(params.target.format.codes),
        first_row_(tile * kTileRows + 2 * fragment_row()),
        first_column_(slab * kSlabColumns),
        slab_(const_cast<uint8_t*>(params.target.tile(0, tile)) +
              slab * params.target.format.slab_bytes) {}

  __device__ void write_floats() const {
    for (int pair = 0; pair < 16; ++pair) {
      float values[2] = {};
      const int column = first_column_ + pair_column(pair);
      for (int i = 0; i < 2; ++i) {
        if (!exists(pair % 2, column + i)) continue;
        values[i] = read_float(params_.encoding.type, row(pair % 2).codes, column + i) *
                    params_.encoding.multiplier;
      }
      if (codes_ == Codes::f32) {
        word(0, 32, 2 * pair) = __float_as_uint(values[0]);
        word(0, 32, 2 * pair + 1) = __float_as_uint(values[1]);
      } else if (codes_ == Codes::f16) {
        word(0, 16, pair) = to_f16(values[0]) | to_f16(values[1]) << 16;
      } else {
        uint8_t* place = slab_ + slab_offset(2 * fragment_row() + pair % 2, 2 * pair_column(pair));
        *reinterpret_cast<uint32_t*>(place) = pack(values[0], values[1]);
      }
    }
  }

  __device__ void write_codes() const {
    uint8_t codes[2][kSlabColumns] = {};
    for (int i = 0; i < 4; ++i) {
      const int column = first_column_ + i / 2 * kRun;
      if (exists(i % 2, column))
        read_codes(params_.encoding, row(i % 2), column / kRun, codes[i % 2] + i / 2 * kRun);
    }
    const int low_bits = low_plane_bits(codes_);
    write_plane(codes, 0, low_bits);
    if (code_bits(codes_) > low_bits) write_plane(codes, low_bits, code_bits(codes_) - low_bits);
  }

  // Padding gets a scale of zero.
  template <typename Record>
  __device__ void write_scales() const {
    Record record{};
    for (int r = 0; r < 2; ++r) {
      for (int group = 0; group < Record::kGroups; ++group) {
        const int column = first_column_ + group * kSlabColumns / Record::kGroups;
        if (!exists(r, column)) continue;
        const GroupScale scale = read_scale(params_.encoding, row(r), column);
        record.set(0, r, group, scale.scale, scale.scale_step);
        if constexpr (Record::kKinds == 2) record.set(1, r, group, scale.offset, scale.offset_step);
      }
    }
    reinterpret_cast<Record*>(slab_ + slab_code_bytes(codes_))[fragment_row()] = record;
  }

 private:
  __device__ static int pair_column(int pair) { return pair / 2 * 8 + 2 * fragment_pair(); }

  __device__ bool exists(int r, int column) const {
    return first_row_ + r < params_.rows && column < params_.target.columns;
  }

  __device__ Row row(int r) const {
    const RowSize& size = params_.row_size;
    const uint8_t* start =
        params_.source + (first_row_ + r) * (size.codes + size.scales + size.offsets);
    return {start, start + size.codes, start + size.codes + size.scales};
  }

  // A word of the plane that holds `bits` bits of each code, from bit `first_bit` up.
  __device__ uint32_t& word(int first_bit, int bits, int index) const {
    return *reinterpret_cast<uint32_t*>(slab_ + first_bit * kWarp * 4 +
                                        word_offset(bits, lane_index(), index));
  }

  __device__ void write_plane(const uint8_t (&codes)[2][kSlabColumns], int first_bit,
                              int bits) const {
    const int slots = 16 / bits;
    for (int index = 0; index < bits; ++index) {
      uint32_t packed = 0;
      for (int i = 0; i < 2 * slots; ++i) {
        const int slot = i / 2;
        const int pair = index * slots + slot;
        int code = codes[pair % 2][pair_column(pair) + i % 2] >> first_bit & ((1 << bits) - 1);
        if (codes_ == Codes::int8) code ^= 0x80;  // to two's complement
        packed |= (codes_ == Codes::fp4 ? fp4_bits(code, slot) : code << slot * bits) << i % 2 * 16;
      }
      word(first_bit, bits, index) = packed;
    }
  }

  const RepackParams& params_;
  Codes codes_;
  int first_row_;
  int first_column_;
  uint8_t* slab_;
};

__global__ void repack_kernel(const __grid_constant__ RepackParams params, uint64_t* stamp) {
  await_inputs(stamp);
  const Matrix& target = params.target;
  const int slab = blockIdx.x * (kThreads / kWarp) + warp_index();
  if (slab >= target.tiles * target.slabs) return;
  const SlabWriter writer(params, slab / target.slabs, slab % target.slabs);
  if (target.format.scales == Scales::none) return writer.write_floats();
  writer.write_codes();
  if (fragment_pair() != 0) return;
  if (target.format.scales == Scales::exponent_2) return writer.write_scales<ExponentScales>();
  with_scales(target.format.scales,
              [&]<typename Record>(Record*) { writer.write_scales<Record>(); });
}

Codes codes_of(const Scheme& scheme) {
  if (scheme.codebook == Codebook::fp4) return Codes::fp4;
  if (scheme.codebook == Codebook::nonlinear) return Codes::nonlinear;
  for (const Codes codes : {Codes::int2, Codes::int3, Codes::int4, Codes::int5, Codes::int6}) {
    if (code_bits(codes) == scheme.bits) return codes;
  }
  return Codes::int8;
}

Scales scales_of(const Scheme& scheme) {
  const bool one_group = scheme.group >= kSlabColumns;
  switch (scheme.scale_form) {
    case ScaleForm::exponent: return Scales::exponent_2;
    case ScaleForm::f32: return Scales::f32_2_offset;
    case ScaleForm::bf16: return one_group ? Scales::bf16_1_offset : Scales::bf16_2_offset;
    case ScaleForm::f16:
      if (!scheme.has_offset) return Scales::f16_2;
      return one_group ? Scales::f16_1_offset : Scales::f16_2_offset;
    case ScaleForm::two_level: break;
  }
  if (scheme.group == kRun) return scheme.has_offset ? Scales::steps_2_offset : Scales::steps_2;
  return scheme.has_offset ? Scales::steps_4_offset : Scales::steps_4;
}

}  // namespace

Format format_of(const Encoding& encoding, bool keep_f32) {
  if (is_float(encoding.type)) {
    Codes codes = Codes::bf16;
    if (encoding.type == Type::f16) codes = Codes::f16;
    if (encoding.type == Type::f32 && keep_f32) codes = Codes::f32;
    return {codes, Scales::none, slab_code_bytes(codes)};
  }
  const Scheme scheme = scheme_of(encoding);
  const Codes codes = codes_of(scheme);
  const Scales scales = scales_of(scheme);
  return {codes, scales, slab_bytes_of(codes, scales)};
}

void repack(const Launch& launch, const RepackParams& params) {
  const int blocks = ceil_div(params.target.tiles * params.target.slabs, kThreads / kWarp);
  launch_kernel(launch, repack_kernel, blocks, kThreads, 0, params);
}

}  // namespace quern::cuda
