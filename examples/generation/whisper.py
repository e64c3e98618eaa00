"""Transcribes 30 s of a mono WAV file at 16 kHz. First run: optimum-cli export onnx -m openai/whisper-tiny whisper"""

import sys

import soundfile
from transformers import WhisperProcessor

import onnx2trt_py

processor = WhisperProcessor.from_pretrained("whisper")
encoder = onnx2trt_py.build("whisper/encoder_model.onnx", shapes={"batch_size": 1})
lengths = {"past_decoder_sequence_length": 448, "encoder_sequence_length": 1500}
run = onnx2trt_py.build("whisper/decoder_model_merged.onnx", state="auto", max_shapes=lengths).stateful()

sound, rate = soundfile.read(sys.argv[1])
features = processor(sound, sampling_rate=rate, return_tensors="np").input_features
encoded = encoder(input_features=features)["last_hidden_state"]

prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
logits = run(input_ids=[processor.tokenizer.convert_tokens_to_ids(prompt)], encoder_hidden_states=encoded)["logits"]
tokens = []
while (token := int(logits[0, -1].argmax())) != processor.tokenizer.eos_token_id and run.length < 448:
    tokens.append(token)
    logits = run(input_ids=[[token]])["logits"]
print(processor.decode(tokens))
