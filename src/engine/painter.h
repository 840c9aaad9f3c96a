// A text-to-image model on a device. A `PaintJob` makes the pictures:
//
//   Painter painter(PictureModel(open_pipeline(path)), open_painter_backends("auto", {}));
//   PaintJob job(painter, painter.prepare({.prompt = "a water mill at dawn"}));
//   while (!job.finished()) {
//     if (const auto painting = job.advance()) show(painting->picture);
//   }
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/encoder.h"
#include "engine/picture_model.h"

namespace quern {

/// The networks of a pipeline, in the order in which they run.
enum class PaintStage : uint8_t { encode, text, caption, evaluate, decode };

/// "the text encoder".
std::string_view network_name(PaintStage stage);

/// Two views of one device, or the same one twice.
struct PainterBackends {
  std::shared_ptr<const Backend> usual;
  std::shared_ptr<const Backend> transformer;
};

/// `options.fp8` applies to the transformer alone, and fails on a device that would ignore it.
PainterBackends open_painter_backends(std::string_view device, const BackendOptions& options);

struct PainterOptions {
  PictureSize largest = kLargestPicture;  // any shape of up to this area may be asked for
  /// Plans for just this order's size and prompts instead. Only the constructor reads it.
  const PaintOrder* only = nullptr;
  /// Only one picture will be made, so the networks take turns even where they need not.
  bool once = false;
  std::optional<int64_t> memory;  // bytes; otherwise what the device has available
  std::optional<int> tile;        // the side of the VAE's tiles, in pixels; otherwise as needed
};

/// Any thread may use it, one at a time. `model`, `prepare` and what describes the plan may be
/// called from other threads meanwhile.
class Painter {
 public:
  /// Reads no matrix. When memory is short, the networks take turns on the device, and then the VAE
  /// works in tiles. Fails, with the numbers, when even that does not fit.
  Painter(PictureModel model, PainterBackends backends, const PainterOptions& options = {});

  const PictureModel& model() const { return model_; }
  const Backend& backend() const { return *backends_.usual; }
  /// The most that is on the device at any time.
  const Footprint& footprint() const { return footprint_; }
  PictureSize largest() const { return largest_; }
  bool takes_turns() const { return takes_turns_; }
  /// The side of the VAE's tiles, in latent pixels.
  std::optional<int> tile() const { return tile_; }
  bool cuts_into_tiles(Raster latent) const {
    return tile_ && latent.pixels() > int64_t{*tile_} * *tile_;
  }
  /// One line on what was given up to fit the memory, if anything was.
  const std::optional<std::string>& note() const { return note_; }

  PaintOrder prepare(PaintRequest request) const {
    return model_.prepare(std::move(request), largest_);
  }

  /// Loads all but the VAE now, unless the networks take turns. Jobs load what they find missing.
  void load(const Progress& progress = {});
  /// One network, loaded, until the next call. The VAE is traced and loaded again whenever its
  /// direction or its `latent` changes.
  Encoder& network(PaintStage stage, Raster latent = {}, const Progress& progress = {});

 private:
  void plan(const PainterOptions& options);
  std::unique_ptr<Encoder> plan_vae(PaintStage stage, Raster latent) const;
  Footprint vae_footprint(bool encodes) const;
  Encoder& planned(PaintStage stage);

  PictureModel model_;
  PainterBackends backends_;
  PictureSize largest_;
  Encoder text_;
  Encoder caption_;
  Encoder transformer_;
  std::unique_ptr<Encoder> vae_;
  PaintStage vae_stage_ = PaintStage::decode;
  Raster vae_latent_;
  Footprint footprint_;
  bool takes_turns_ = false;
  std::optional<int> tile_;
  std::optional<std::string> note_;
};

}  // namespace quern
