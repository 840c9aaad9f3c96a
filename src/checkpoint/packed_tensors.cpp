#include "checkpoint/packed_tensors.h"

#include <optional>
#include <set>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

using Shape = std::vector<int64_t>;

std::optional<Type> float_type(std::string_view dtype) {
  if (dtype == "F32") return Type::f32;
  if (dtype == "F16") return Type::f16;
  if (dtype == "BF16") return Type::bf16;
  return {};
}

Shape with_last(Shape shape, int64_t extent) {
  shape.back() = extent;
  return shape;
}

Config mlx_settings(const Config& config) {
  return config.section(config.has("quantization") ? "quantization" : "quantization_config");
}

// A module's own entry replaces the model's settings as a whole, as in mlx-lm.
Encoding mlx_encoding(const Config& model_settings, const std::string& module) {
  const Config settings =
      model_settings.has_section(module) ? model_settings.section(module) : model_settings;
  const std::string mode = settings.text("mode", "affine");
  if (mode == "mxfp4") return {.type = Type::mxfp4};
  if (mode != "affine") {
    fail(Fault::unsupported, "{}: MLX mode {} is not supported; use an affine or mxfp4 model",
         settings.source(), printable(mode));
  }
  const int bits = settings.count("bits", 4);
  const int group = settings.count("group_size", 64);
  if (bits < 2 || bits == 7 || bits > 8 || (group != 32 && group != 64 && group != 128)) {
    fail(Fault::unsupported,
         "{}: {} bits in groups of {} are not supported; expected 2 to 6 or 8 bits in groups of "
         "32, 64 or 128",
         settings.source(), bits, group);
  }
  return {.type = Type::affine, .bits = bits, .group = group};
}

class Assembler {
 public:
  Assembler(Checkpoint& checkpoint, const StoredTensors& stored)
      : checkpoint_(checkpoint), stored_(stored) {}

  void run() {
    const bool mlx = is_mlx_quantized(checkpoint_.config);
    for (const auto& [name, tensor] : stored_) {
      if (!name.ends_with(".scales") && !name.ends_with("_scales")) continue;
      const std::string stem = name.substr(0, name.size() - std::string_view("scales").size());
      if (stored_.contains(stem + "blocks")) {
        add_blocks(stem, tensor);
      } else if (mlx && stem.ends_with('.')) {
        add_mlx_module(stem, tensor);
      }
    }
    for (const auto& [name, tensor] : stored_) {
      if (!joined_.contains(name)) add_plain(name, tensor);
    }
  }

 private:
  // Scales are [..., rows, groups]; the other planes are checked against them.
  Shape shape_from_scales(const std::string& stem, const StoredTensor& scales, int group) const {
    if (!scales.shape.empty() && fits_weight(scales.shape)) {
      Shape shape = with_last(scales.shape, scales.shape.back() * group);
      if (fits_weight(shape)) return shape;
    }
    fail(Fault::bad_input, "{}: tensor {} is {}; expected the scales of one or more matrices",
         scales.file->path().string(), printable(stem + "scales"), format_shape(scales.shape));
  }

  const StoredTensor& plane(const std::string& name, std::string_view dtype, const Shape& shape,
                            const Encoding& encoding) {
    const auto found = stored_.find(name);
    if (found == stored_.end()) {
      fail(Fault::bad_input, "{} lacks tensor {}, which {} weights need", checkpoint_.path.string(),
           printable(name), to_string(encoding));
    }
    const StoredTensor& tensor = found->second;
    if (tensor.dtype != dtype || tensor.shape != shape) {
      fail(Fault::bad_input, "{}: tensor {} is {} {}; expected {} {} for {} weights",
           tensor.file->path().string(), printable(name), printable(tensor.dtype),
           format_shape(tensor.shape), dtype, format_shape(shape), to_string(encoding));
    }
    joined_.insert(name);
    return tensor;
  }

  void add_blocks(const std::string& stem, const StoredTensor& scales) {
    const Encoding encoding{.type = Type::mxfp4};
    const Shape shape = shape_from_scales(stem, scales, kRun);
    Shape block_shape = scales.shape;
    block_shape.push_back(kRun / 2);
    add_planes(stem.substr(0, stem.size() - 1), encoding, shape,
               plane(stem + "blocks", "U8", block_shape, encoding),
               plane(stem + "scales", "U8", scales.shape, encoding), nullptr);
  }

  void add_mlx_module(const std::string& stem, const StoredTensor& scales) {
    Encoding encoding =
        mlx_encoding(mlx_settings(checkpoint_.config), stem.substr(0, stem.size() - 1));
    const bool affine = encoding.type == Type::affine;
    if (affine) encoding.scale_type = float_type(scales.dtype).value_or(Type::bf16);
    const std::string scale_dtype = affine ? to_string({.type = encoding.scale_type}) : "U8";
    const Shape shape = shape_from_scales(stem, scales, block_size(encoding));
    const Shape words = with_last(shape, row_size(encoding, shape.back()).codes / 4);
    add_planes(stem + "weight", encoding, shape, plane(stem + "weight", "U32", words, encoding),
               plane(stem + "scales", scale_dtype, scales.shape, encoding),
               affine ? &plane(stem + "biases", scale_dtype, scales.shape, encoding) : nullptr);
  }

  void add_planes(const std::string& name, const Encoding& encoding, const Shape& shape,
                  const StoredTensor& codes, const StoredTensor& scales,
                  const StoredTensor* offsets) {
    const Row start{codes.data, scales.data, offsets != nullptr ? offsets->data : nullptr};
    Weight weight = mapped_weight(name, encoding, shape, start, codes.file);
    // A shard may end between the planes of one matrix.
    const std::set files{codes.file, scales.file, (offsets != nullptr ? *offsets : codes).file};
    if (files.size() > 1) weight.owner = std::make_shared<decltype(files)>(files);
    add_tensor(checkpoint_, name, std::move(weight));
  }

  void add_plain(const std::string& name, const StoredTensor& tensor) {
    const std::optional<Type> type = float_type(tensor.dtype);
    const Shape shape = with_taps_joined(tensor.shape);
    if (type && fits_weight(shape)) {
      add_tensor(checkpoint_, name,
                 mapped_weight(name, {.type = *type}, shape, {tensor.data}, tensor.file));
    } else {
      checkpoint_.unreadable[name] = printable(tensor.dtype) + " " + format_shape(tensor.shape);
    }
  }

  Checkpoint& checkpoint_;
  const StoredTensors& stored_;
  std::set<std::string> joined_;
};

}  // namespace

bool is_mlx_quantized(const Config& config) {
  return mlx_settings(config).has("bits") && !mlx_settings(config).has("quant_method");
}

void check_quantization_method(const Config& config) {
  if (!config.has("quantization_config") || is_mlx_quantized(config)) return;
  const std::string method = config.section("quantization_config").text("quant_method", "unnamed");
  if (method == "mxfp4") return;
  fail(Fault::unsupported,
       "{}: quantization method {} is not supported; use the unquantized model, a GGUF or an MLX "
       "conversion",
       config.source(), printable(method));
}

void add_stored_tensors(Checkpoint& checkpoint, const StoredTensors& stored) {
  Assembler(checkpoint, stored).run();
}

}  // namespace quern
