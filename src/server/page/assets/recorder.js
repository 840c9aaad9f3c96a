// Records the microphone as WAV, which the server decodes without ffmpeg.

const RATE = 16_000;

/** Browsers offer the microphone only to HTTPS and to localhost. */
export const canRecord = Boolean(navigator.mediaDevices);

function wavFile(samples) {
  const ascii = (text) => new TextEncoder().encode(text);
  const whole = Int16Array.from(samples, (sample) => Math.max(-1, Math.min(1, sample)) * 32767);
  const header = [
    [ascii("RIFF"), Uint32Array.of(36 + whole.byteLength), ascii("WAVE")],
    // Integers in one channel; samples and bytes in a second; bytes and bits in a sample.
    [ascii("fmt "), Uint32Array.of(16), Uint16Array.of(1, 1), Uint32Array.of(RATE, 2 * RATE)],
    [Uint16Array.of(2, 16), ascii("data"), Uint32Array.of(whole.byteLength)],
  ];
  return new File([...header.flat(), whole], "recording.wav", { type: "audio/wav" });
}

/** Gives a function that ends the recording and gives its file. */
export async function startRecording() {
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } });
  const recorder = new MediaRecorder(microphone);
  const recorded = new Promise((resolve) => (recorder.ondataavailable = resolve));
  recorder.start();
  return async () => {
    recorder.stop();
    for (const track of microphone.getTracks()) track.stop();
    const encoded = await (await recorded).data.arrayBuffer();
    const sound = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(encoded);
    return wavFile(sound.getChannelData(0));
  };
}
