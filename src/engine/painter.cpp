#include "engine/painter.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "engine/devices.h"
#include "engine/memory_budget.h"
#include "engine/memory_plan.h"
#include "engine/tiles.h"

namespace quern {
namespace {

constexpr int kSmallestTile = 2 * kTileMultiple;

// The lengths that a network is planned for, when each sequence is `image` rows and a caption.
std::vector<int> lengths_of(const PictureModel& model, const PainterOptions& options, int image) {
  std::vector<int> lengths;
  if (const PaintOrder* order = options.only) {
    for (const auto* tokens : {&order->tokens, &order->negative_tokens}) {
      if (!tokens->empty()) lengths.push_back(image + ZImage::padded(std::ssize(*tokens)));
    }
    return lengths;
  }
  const int longest = image + model.networks().longest_caption;
  for (int length = longest; length >= ZImage::kRowMultiple; length /= 2) {
    lengths.push_back(ZImage::padded(length));
  }
  return lengths;
}

int image_rows(const PictureModel& model, PictureSize size) {
  return ZImage::padded(model.latent_raster(size).pixels() /
                        (ZImage::kPatchSide * ZImage::kPatchSide));
}

Footprint larger(const Footprint& one, const Footprint& other) {
  return one.total() < other.total() ? other : one;
}

int tile_of(int pixels, const Vae& vae) {
  const int multiple = kTileMultiple * vae.reduction();
  if (pixels % multiple != 0 || pixels < kSmallestTile * vae.reduction()) {
    fail(Fault::usage, "the tile's side is {}: expected a multiple of {} from {} up", pixels,
         multiple, kSmallestTile * vae.reduction());
  }
  return pixels / vae.reduction();
}

// The size that the VAE was trained on comes first.
int smaller_tile(std::optional<int> tile, const Vae& vae) {
  const int side = tile ? *tile / 2 : vae.trained_side / vae.reduction();
  return std::max(side / kTileMultiple * kTileMultiple, kSmallestTile);
}

std::string need_of(PaintStage stage, const Footprint& bytes) {
  return fmt::format("{} needs {} (weights {}, working space {})", network_name(stage),
                     format_bytes(bytes.total()), format_bytes(bytes.weights),
                     format_bytes(bytes.cache + bytes.working));
}

// Empty when the weights cannot be packed any tighter.
std::string_view advice_for(const Graph& transformer) {
  const Weight& largest = *std::ranges::max_element(transformer.weights, {}, &Weight::bytes);
  if (is_float(largest.encoding.type)) return "use --quantize q8 or q4";
  return largest.bytes() > largest.rows * largest.columns ? "use 4-bit weights (--quantize q4)"
                                                          : "";
}

}  // namespace

std::string_view network_name(PaintStage stage) {
  constexpr std::array kNames{"the VAE's encoder", "the text encoder", "the caption refiner",
                              "the transformer", "the VAE's decoder"};
  return kNames.at(static_cast<size_t>(stage));
}

PainterBackends open_painter_backends(std::string_view device, const BackendOptions& options) {
  BackendOptions plain = options;
  plain.fp8 = false;
  plain.batch_invariant = false;  // a picture's steps hold nothing else
  const std::shared_ptr<const Backend> usual = open_backend(device, plain);
  if (!options.fp8) return {usual, usual};
  if (usual->name() != "cuda") {
    fail(Fault::unsupported, "--fp8 needs a Hopper GPU, but the device is {}: use --quantize q8",
         usual->name());
  }
  plain.fp8 = true;
  return {usual, open_backend("cuda", plain)};
}

Painter::Painter(PictureModel model, PainterBackends backends, const PainterOptions& options)
    : model_(std::move(model)),
      backends_(std::move(backends)),
      largest_(options.only ? options.only->size() : options.largest),
      text_(model_.networks().text, backend(), lengths_of(model_, options, 0)),
      caption_(model_.networks().caption, backend(), lengths_of(model_, options, 0)),
      transformer_(model_.networks().evaluation, *backends_.transformer,
                   lengths_of(model_, options, image_rows(model_, largest_))) {
  if (options.tile) tile_ = tile_of(*options.tile, model_.vae());
  plan(options);
}

void Painter::plan(const PainterOptions& options) {
  const MemoryBudget budget(backend(), options.memory);
  const bool encodes = options.only == nullptr || options.only->request.source;
  Footprint vae = vae_footprint(encodes);
  footprint_ = text_.footprint() + caption_.footprint() + transformer_.footprint() + vae;
  if (footprint_.total() > budget.bytes()) {
    note_ = fmt::format("the networks need {} together but {}, so they are loaded in turn",
                        format_bytes(footprint_.total()), budget.limit());
  }
  takes_turns_ = note_ || options.once;
  if (!takes_turns_) return;

  footprint_ = {};
  for (const PaintStage stage : {PaintStage::evaluate, PaintStage::text, PaintStage::caption}) {
    const Footprint& bytes = planned(stage).footprint();
    if (bytes.total() > budget.bytes()) {
      budget.refuse(need_of(stage, bytes), advice_for(model_.networks().evaluation));
    }
    footprint_ = larger(footprint_, bytes);
  }
  const bool tiles_freely = !options.tile && vae.total() > budget.bytes();
  while (vae.total() > budget.bytes()) {
    if (!tiles_freely || tile_ == kSmallestTile) budget.refuse(need_of(PaintStage::decode, vae));
    tile_ = smaller_tile(tile_, model_.vae());
    vae = vae_footprint(encodes);
  }
  if (tiles_freely) {
    *note_ +=
        fmt::format(", and the VAE works in tiles of {} pixels", *tile_ * model_.vae().reduction());
  }
  footprint_ = larger(footprint_, vae);
}

std::unique_ptr<Encoder> Painter::plan_vae(PaintStage stage, Raster latent) const {
  const auto trace = stage == PaintStage::encode ? trace_vae_encoder : trace_vae_decoder;
  return std::make_unique<Encoder>(trace(model_.files().vae, model_.vae(), latent), backend(),
                                   std::vector{static_cast<int>(latent.pixels())});
}

// Only the area matters.
Footprint Painter::vae_footprint(bool encodes) const {
  Raster latent = model_.latent_raster(largest_);
  if (cuts_into_tiles(latent)) latent = {*tile_, *tile_};
  const Footprint decoder = plan_vae(PaintStage::decode, latent)->footprint();
  return encodes ? larger(decoder, plan_vae(PaintStage::encode, latent)->footprint()) : decoder;
}

Encoder& Painter::planned(PaintStage stage) {
  if (stage == PaintStage::text) return text_;
  if (stage == PaintStage::caption) return caption_;
  return stage == PaintStage::evaluate ? transformer_ : *vae_;
}

void Painter::load(const Progress& progress) {
  if (takes_turns_) return;
  for (const PaintStage stage : {PaintStage::text, PaintStage::caption, PaintStage::evaluate}) {
    network(stage, {}, progress);
  }
}

Encoder& Painter::network(PaintStage stage, Raster latent, const Progress& progress) {
  const bool is_vae = stage == PaintStage::encode || stage == PaintStage::decode;
  if (is_vae && (!vae_ || stage != vae_stage_ || latent != vae_latent_)) {
    vae_ = plan_vae(stage, latent);
    vae_stage_ = stage;
    vae_latent_ = latent;
  }
  Encoder& wanted = planned(stage);
  if (takes_turns_) {
    for (Encoder* other : {&text_, &caption_, &transformer_, vae_.get()}) {
      if (other != nullptr && other != &wanted) other->unload();
    }
  }
  wanted.load([&](std::string_view, int64_t done, int64_t total) {
    if (progress) progress(fmt::format("loading {}", network_name(stage)), done, total);
  });
  return wanted;
}

}  // namespace quern
