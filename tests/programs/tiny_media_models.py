"""Saves tiny classifiers of images and of audio, an input for each, and prints what they make of those."""

import json
import os
import wave

import numpy as np
import transformers
from PIL import Image

MODELS_RATE = 16_000
FILES_RATE = 48_000

folder = os.environ["SM_MODEL_DIR"]
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
transformers.set_seed(0)

config = transformers.ViTConfig(image_size=16, patch_size=8, initializer_range=0.2, **sizes)
transformers.ViTForImageClassification(config).save_pretrained(f"{folder}/image")
with open(f"{folder}/image/preprocessor_config.json", "w") as file:
    json.dump({"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}, file)
picture = Image.radial_gradient("L").convert("RGB")
picture.save(f"{folder}/picture.png")

layers = {"conv_dim": [16], "conv_stride": [80], "conv_kernel": [80]}
config = transformers.Wav2Vec2Config(initializer_range=0.2, **layers, **sizes)
transformers.Wav2Vec2ForSequenceClassification(config).save_pretrained(f"{folder}/audio")
transformers.Wav2Vec2FeatureExtractor(sampling_rate=MODELS_RATE).save_pretrained(f"{folder}/audio")


def tone(rate):
    """One second at 440 Hz."""
    return np.sin(np.arange(rate) / rate * 440 * 2 * np.pi).astype("float32")


with wave.open(f"{folder}/tone.wav", "wb") as sound:
    sound.setparams((2, 2, FILES_RATE, 0, "NONE", ""))
    sound.writeframes((tone(FILES_RATE).repeat(2) * 20_000).astype("<i2").tobytes())

answers = {
    "image": transformers.pipeline("image-classification", f"{folder}/image")(picture),
    "audio": transformers.pipeline("audio-classification", f"{folder}/audio")(tone(MODELS_RATE)),
}
print("REPORT", json.dumps(answers))
