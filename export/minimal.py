"""python export/minimal.py MODEL.tflite < PCM: caption each segment of mono 16-bit audio at the model's rate."""

import json
import sys
import zipfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter

metadata = json.loads(zipfile.ZipFile(sys.argv[1]).read("metadata.json"))
model = Interpreter(sys.argv[1])
listen, describe = model.get_signature_runner("listen"), model.get_signature_runner("describe")
block_bytes, state = 2 * metadata["block_size"], np.zeros(metadata["state_size"], np.float32)

with open(0, "rb") as stdin:
    while pcm := stdin.read(block_bytes):
        audio = np.frombuffer(pcm.ljust(block_bytes, b"\0"), "<i2") / np.float32(32768)
        outputs = listen(audio=audio, state=state)
        state, event = outputs["stream_state"], outputs["event"][0]
        if event >= 2 or (event == 1 and not stdin.peek(1)):  # the segment or the input has ended
            caption = describe(state=outputs["state"], specificity=np.zeros(1, np.float32))
            print(caption["text"][: caption["length"][0]].tobytes().decode(), flush=True)
