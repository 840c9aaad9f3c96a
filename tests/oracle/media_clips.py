"""Makes tests/fixtures/media/clips: short recordings beside the 16 kHz samples that soundfile and
soxr give for them, Gemma 4's mel features, and videos with the frames that transformers samples.

It needs ffmpeg on the PATH, and its libraries where torchcodec finds them.
"""

import json
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr
from transformers import (
    EmbeddingGemma2VideoProcessor,
    Gemma4AudioFeatureExtractor,
    Gemma4VideoProcessor,
)
from transformers.video_utils import VideoMetadata, load_video

FIXTURES = Path(__file__).parent.parent / "fixtures" / "media" / "clips"
RANDOM = np.random.default_rng(0)
# Name, rate, channels, seconds, format, subtype.
RECORDINGS = [
    ("u8.wav", 8000, 1, 0.05, "WAV", "PCM_U8"),
    ("s16.wav", 16000, 1, 0.1, "WAV", "PCM_16"),
    ("s24.wav", 44100, 2, 0.03, "WAV", "PCM_24"),
    ("s32.wav", 11025, 1, 0.03, "WAV", "PCM_32"),
    ("f32.wav", 96000, 1, 0.01, "WAV", "FLOAT"),
    ("f64.wav", 22050, 1, 0.01, "WAV", "DOUBLE"),
    ("extensible.wav", 48000, 6, 0.01, "WAVEX", "PCM_16"),
    ("rf64.wav", 16000, 2, 0.02, "RF64", "PCM_16"),
    ("mu-law.wav", 8000, 1, 0.03, "WAV", "ULAW"),
    ("stereo.flac", 44100, 2, 0.2, "FLAC", "PCM_S8"),
    ("stereo.mp3", 44100, 2, 0.2, "MP3", "MPEG_LAYER_III"),
    ("vorbis.ogg", 22050, 1, 0.1, "OGG", "VORBIS"),
    ("opus.ogg", 48000, 2, 0.1, "OGG", "OPUS"),
]
# Each frame shows its number as black and white bars, the lowest bit on the left.
BARS, BAR_WIDTH, VIDEO_HEIGHT = 12, 8, 16
SAMPLERS = {
    "gemma4": partial(Gemma4VideoProcessor().sample_frames, num_frames=32),
    "embedding": partial(
        EmbeddingGemma2VideoProcessor().sample_frames,
        fps=1,
        max_frames=32,
        overflow_strategy="uniform",
    ),
}


def ffmpeg(arguments, data=None):
    command = ["ffmpeg", "-loglevel", "error", "-y", *arguments.split()]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True, cwd=FIXTURES)


def chirps(rate, channels, seconds):
    """Different in each channel, and beyond 8 kHz where the rate allows."""
    time = np.arange(int(rate * seconds))[:, None] / rate
    phase = 2 * np.pi * time * (200 * np.arange(1, channels + 1) + 0.2 * rate * time / seconds)
    return 0.6 * np.sin(phase) + 0.002 * RANDOM.standard_normal(phase.shape)


def record_samples(name, samples, rate):
    mono = samples.mean(axis=1)
    (mono if rate == 16000 else soxr.resample(mono, rate, 16000)).tofile(FIXTURES / f"{name}.f32")
    return name


def recordings():
    for name, rate, channels, seconds, kind, subtype in RECORDINGS:
        path = FIXTURES / name
        soundfile.write(path, chirps(rate, channels, seconds), rate, subtype, format=kind)
        yield record_samples(name, *soundfile.read(path, dtype="float32", always_2d=True))


def ffmpeg_recordings():
    source = "-i stereo.flac -fflags +bitexact"
    # Whole AAC frames, since versions of ffmpeg differ on whether they drop the last one's padding.
    ffmpeg(f"{source} -af atrim=end_sample=8192 -c:a aac voice.m4a")
    # Written to a pipe, as a browser does: with no length and no index.
    (FIXTURES / "browser.webm").write_bytes(ffmpeg(f"{source} -c:a libopus -f webm -").stdout)
    for name, rate in [("voice.m4a", 44100), ("browser.webm", 48000)]:
        samples = np.frombuffer(ffmpeg(f"-i {name} -f f32le -").stdout, np.float32)
        yield record_samples(name, samples.reshape(-1, 2), rate)


def streamed_recordings():
    """Two seconds each, with no stated length. The MP3's first frames are its largest."""
    samples = np.concatenate([RANDOM.uniform(-0.5, 0.5, 1600), np.zeros(30400)]).astype(np.float32)
    for name, options in [("streamed.mp3", "-q:a 4 -f mp3"), ("streamed.flac", "-f flac")]:
        result = ffmpeg(f"-f f32le -ar 16000 -i - -fflags +bitexact {options} -", samples.tobytes())
        (FIXTURES / name).write_bytes(result.stdout)


def mel_features():
    extractor = Gemma4AudioFeatureExtractor()
    samples = soundfile.read(FIXTURES / "s16.wav", dtype="float32")[0]

    def features(clip):
        batch = extractor([clip])
        return batch["input_features"][0][batch["input_features_mask"][0]]

    features(samples).tofile(FIXTURES / "s16.wav.mel.f32")
    return [[n, len(features(np.zeros(n, np.float32)))] for n in (160, 161, 320, 321, 480000)]


def write_video(name, numbers, rate, options, height=VIDEO_HEIGHT):
    bits = (np.array(numbers)[:, None, None] >> np.arange(BARS) & 1).astype(np.uint8)
    frames = (255 * bits).repeat(height, axis=1).repeat(BAR_WIDTH, axis=2)
    source = f"-f rawvideo -pix_fmt gray -s {BARS * BAR_WIDTH}x{height} -r {rate} -i -"
    ffmpeg(f"{source} -pix_fmt yuv420p -fflags +bitexact {options} {name}", frames.tobytes())


def awkward_videos():
    write_video("reordered.avi", range(240), "30", "-c:v mpeg4 -bf 2 -g 20")
    parts = [FIXTURES / "first.h264", FIXTURES / "second.h264"]
    write_video(parts[0].name, range(4), "25", "-c:v libx264 -bf 0")
    write_video(parts[1].name, range(4, 8), "25", "-c:v libx264 -bf 0", 2 * VIDEO_HEIGHT)
    joined = b"".join(part.read_bytes() for part in parts)
    ffmpeg("-f h264 -i - -c copy -fflags +bitexact growing.mp4", joined)
    for part in parts:
        part.unlink()


def videos():
    for name, count, rate, options in [
        ("long.mp4", 1100, "30000/1001", "-c:v libx264 -g 120 -crf 35 -movflags +faststart"),
        ("short.webm", 75, "25", "-c:v libvpx-vp9 -live 1"),
        ("slow.mp4", 33, "1/2", "-c:v libx264"),
    ]:
        write_video(name, range(count), rate, options)
        for model, sampler in SAMPLERS.items():
            path = str(FIXTURES / name)
            _, metadata = load_video(path, backend="torchcodec", sample_indices_fn=sampler)
            indices = metadata.frames_indices.tolist()
            yield {"file": name, "model": model, "frames": indices, "seconds": metadata.timestamps}


def frame_choices():
    for count, rate in [(32, 24.0), (33, 60.0), (800, 25.0), (825, 25.0), (107893, 30000 / 1001)]:
        metadata = VideoMetadata(total_num_frames=count, fps=rate, duration=count / rate)
        for model, sampler in SAMPLERS.items():
            frames = sampler(metadata).tolist()
            yield {"count": count, "rate": rate, "model": model, "frames": frames}


def main():
    FIXTURES.mkdir(parents=True, exist_ok=True)
    expected = {
        "recordings": list(recordings()),
        "ffmpeg_recordings": list(ffmpeg_recordings()),
        "mel_frames": mel_features(),
        "videos": list(videos()),
        "frame_choices": list(frame_choices()),
    }
    streamed_recordings()
    awkward_videos()
    (FIXTURES / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
