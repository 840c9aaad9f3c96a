#include "base/encoding.h"

#include "base/error.h"
#include "base/row_reader.h"

namespace quern {
namespace {

ScaleForm scale_form_of(Type type) {
  if (type == Type::f32) return ScaleForm::f32;
  return type == Type::f16 ? ScaleForm::f16 : ScaleForm::bf16;
}

}  // namespace

Scheme scheme_of(const Encoding& encoding) {
  constexpr ScaleForm kTwoLevel = ScaleForm::two_level;
  switch (encoding.type) {
    case Type::q4_0: return {.bits = 4, .zero = 8};
    case Type::q4_1: return {.bits = 4, .has_offset = true};
    case Type::q5_0: return {.bits = 5, .zero = 16};
    case Type::q5_1: return {.bits = 5, .has_offset = true};
    case Type::q8_0: return {.bits = 8, .zero = 128};
    case Type::q2_k: return {.bits = 2, .group = 16, .scale_form = kTwoLevel, .has_offset = true};
    case Type::q3_k: return {.bits = 3, .group = 16, .zero = 4, .scale_form = kTwoLevel};
    case Type::q4_k: return {.bits = 4, .scale_form = kTwoLevel, .has_offset = true};
    case Type::q5_k: return {.bits = 5, .scale_form = kTwoLevel, .has_offset = true};
    case Type::q6_k: return {.bits = 6, .group = 16, .zero = 32, .scale_form = kTwoLevel};
    case Type::iq4_nl: return {.bits = 4, .codebook = Codebook::nonlinear};
    case Type::iq4_xs: return {.bits = 4, .codebook = Codebook::nonlinear, .scale_form = kTwoLevel};
    case Type::mxfp4_gguf:
    case Type::mxfp4:
      return {.bits = 4, .codebook = Codebook::fp4, .scale_form = ScaleForm::exponent};
    case Type::affine:
      return {.bits = encoding.bits,
              .group = encoding.group,
              .scale_form = scale_form_of(encoding.scale_type),
              .has_offset = true};
    default: fail(Fault::internal, "{} is not a quantized encoding", to_string(encoding));
  }
}

int block_size(const Encoding& encoding) {
  if (is_float(encoding.type) || encoding.type == Type::f8_e4m3) return 1;
  const Scheme scheme = scheme_of(encoding);
  return scheme.scale_form == ScaleForm::two_level ? kSuperblock : scheme.group;
}

RowSize row_size(const Encoding& encoding, int64_t columns) {
  const int64_t blocks = columns / block_size(encoding);
  if (encoding.type == Type::mxfp4) return {.codes = columns / 2, .scales = blocks};
  if (encoding.type == Type::affine) {
    const int64_t scales = blocks * block_bytes(encoding.scale_type);
    return {.codes = columns * encoding.bits / 8, .scales = scales, .offsets = scales};
  }
  return {.codes = blocks * block_bytes(encoding.type)};
}

std::string to_string(const Encoding& encoding) {
  switch (encoding.type) {
    case Type::f32: return "F32";
    case Type::f16: return "F16";
    case Type::bf16: return "BF16";
    case Type::f8_e4m3: return "F8_E4M3";
    case Type::q4_0: return "Q4_0";
    case Type::q4_1: return "Q4_1";
    case Type::q5_0: return "Q5_0";
    case Type::q5_1: return "Q5_1";
    case Type::q8_0: return "Q8_0";
    case Type::q2_k: return "Q2_K";
    case Type::q3_k: return "Q3_K";
    case Type::q4_k: return "Q4_K";
    case Type::q5_k: return "Q5_K";
    case Type::q6_k: return "Q6_K";
    case Type::iq4_nl: return "IQ4_NL";
    case Type::iq4_xs: return "IQ4_XS";
    case Type::mxfp4_gguf:
    case Type::mxfp4: return "MXFP4";
    case Type::affine: break;
  }
  return fmt::format("affine {}-bit/{}", encoding.bits, encoding.group);
}

}  // namespace quern
